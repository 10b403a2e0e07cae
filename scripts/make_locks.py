"""Writes the locks in lockfiles/, from the release table and uv's index.

usage: .venv/bin/python scripts/make_locks.py [NAME...]
"""

import sys
from pathlib import Path

from make_releases import UV

from doctor.analysis.stacks.choice import newer_releases, release_of
from doctor.analysis.stacks.release import Release
from doctor.analysis.stacks.table import TABLE_ARCH, table
from doctor.data.targets import TARGETS
from doctor.repair.locks.lock import as_requirements, merge_locks
from doctor.repair.locks.release import lock_release
from doctor.repair.locks.resolver import Platform, Resolver
from doctor.repair.locks.uv import Unsolvable

FOLDER = Path(__file__).parents[1] / "lockfiles"
GLIBCS = [(2, minor) for minor in (28, 31, 34, 35)]
"""The first that resolves is taken, so that the lock installs on as many hosts as it can."""


def wanted_locks() -> dict[str, Release]:
    """By name, the release of each target, and each that is newer on some of a target's GPUs."""
    locks = {n: release_of(t) or sys.exit(f"no release suits {n}") for n, t in TARGETS.items()}
    newer = {version for target in TARGETS.values() for version in newer_releases(target)}
    newer -= {release.version for release in locks.values()}
    return locks | {f"vllm-{r.version}": r for r in table().releases if r.version in newer}


def make(name: str, release: Release) -> str:
    wanted, about = f"vllm=={release.version}", f"vLLM {release.version}"
    about = f"target {name}: {about}" if name in TARGETS else about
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
    releases = wanted_locks()
    for name in sys.argv[1:] or releases:
        (FOLDER / f"{name}.txt").write_text(make(name, releases[name]))
        print(f"wrote {name}", file=sys.stderr)
