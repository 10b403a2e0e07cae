"""Writes lockfiles/TARGET.txt for each target, from the release table and uv's index.

usage: .venv/bin/python scripts/make_locks.py [TARGET...]
"""

import sys
from pathlib import Path

from make_releases import UV

from doctor.data.targets import TARGETS
from doctor.repair.locks.lock import as_requirements, merge_locks
from doctor.repair.locks.release import lock_release
from doctor.repair.locks.resolver import Platform, Resolver
from doctor.repair.locks.uv import Unsolvable
from doctor.repair.stacks.compatibility import newest_for
from doctor.repair.stacks.machine import machine_for_target
from doctor.repair.stacks.table import TABLE_ARCH

FOLDER = Path(__file__).parents[1] / "lockfiles"
GLIBCS = [(2, minor) for minor in (28, 31, 34, 35)]
"""The first that resolves is taken, so that the lock installs on as many hosts as it can."""


def make(name: str) -> str:
    target = TARGETS[name]
    release = newest_for(machine_for_target(target), target.model)
    if release is None:
        sys.exit(f"no release in the table suits {name}")
    wanted, about = f"vllm=={release.version}", f"target {name}: vLLM {release.version}"
    for glibc in GLIBCS:
        resolvers = {p: Resolver(UV, Platform(p, TABLE_ARCH, glibc)) for p in release.pythons}
        try:
            locks = {python: lock_release(r, wanted, about) for python, r in resolvers.items()}
        except Unsolvable as error:
            print(error, *error.details, sep="\n", file=sys.stderr)
            continue
        # A lock's `about` gains its date, if it has one.
        dated = {lock.about for lock in locks.values()}
        if len(dated) == 1 and about not in dated:
            return as_requirements(merge_locks(locks))
    sys.exit(f"{wanted} does not resolve as of one date for all of {', '.join(release.pythons)}")


if __name__ == "__main__":
    for name in sys.argv[1:] or TARGETS:
        (FOLDER / f"{name}.txt").write_text(make(name))
        print(f"wrote {name}", file=sys.stderr)
