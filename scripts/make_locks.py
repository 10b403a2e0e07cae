"""Writes lockfiles/TARGET.txt for each target, from the release table and uv's index.

usage: .venv/bin/python scripts/make_locks.py [TARGET...]
"""

from __future__ import annotations

import sys
from pathlib import Path

from doctor.data.targets import TARGETS
from doctor.repair.locks.lock import as_requirements, merged
from doctor.repair.locks.release import lock_release
from doctor.repair.locks.resolver import Platform, Resolver
from doctor.repair.locks.sources import sources_to_publish_from
from doctor.repair.locks.uv import Unsolvable, Uv
from doctor.repair.stacks.compatibility import newest_for
from doctor.repair.stacks.machine import class_of
from doctor.repair.stacks.table import MACHINE

FOLDER = Path(__file__).parents[1] / "lockfiles"
GLIBCS = [(2, minor) for minor in (28, 31, 34, 35)]
"""The first that resolves is taken, so that the lock installs on as many hosts as it can."""
UV = Uv(sources_to_publish_from())


def make(name: str) -> str:
    target = TARGETS[name]
    release = newest_for(class_of(target), target.model)
    if release is None:
        sys.exit(f"no release in the table suits {name}")
    wanted, about = f"vllm=={release.version}", f"target {name}: vLLM {release.version}"
    for glibc in GLIBCS:
        try:
            locks = {
                python: lock_release(Resolver(UV, Platform(python, MACHINE, glibc)), wanted, about)
                for python in release.pythons
            }
        except Unsolvable as error:
            print(error, *error.details, sep="\n", file=sys.stderr)
            continue
        # A lock's `about` gains its date, if it has one.
        dated = {lock.about for lock in locks.values()}
        if len(dated) == 1 and about not in dated:
            return as_requirements(merged(locks))
    sys.exit(f"{wanted} does not resolve as of one date for all of {', '.join(release.pythons)}")


if __name__ == "__main__":
    for name in sys.argv[1:] or TARGETS:
        (FOLDER / f"{name}.txt").write_text(make(name))
        print(f"wrote {name}", file=sys.stderr)
