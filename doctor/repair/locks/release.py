"""Lock one release of vLLM, with the dependencies of its day."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime, timedelta, timezone

from doctor.repair.locks.bounds import Bound, Versions, additions, hits_release, within_bounds
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.resolver import Packages, Resolver
from doctor.repair.locks.uv import Unsolvable

_DAYS_OF_GRACE = (1, 30)
"""The second is for a release whose dependencies came late, or have been withdrawn since."""


def lock_release(
    resolver: Resolver, requirement: str, about: str, released: datetime | None = None
) -> Lock:
    """`released` stands in where the wheel of `requirement` has no date."""
    vllm = resolver.exactly([requirement])["vllm"]
    dates = [file.uploaded for file in vllm.files if isinstance(file.uploaded, datetime)]
    released = max(dates, default=released)
    for days in _DAYS_OF_GRACE if released else ():
        assert released
        with suppress(Unsolvable):
            day = released.astimezone(timezone.utc).date() + timedelta(days)
            cutoff = f"{day}T23:59:59Z"
            return _lock(resolver, requirement, vllm.version, f"{about}, as of {day}", cutoff)
    lock = _lock(resolver, requirement, vllm.version, about, None)
    if vllm.archive and not released:
        return lock
    why = "Those of its day do not resolve" if released else "The index gives no dates"
    return lock.noting(f"{why}, so these are today's dependencies, under the known bounds")


def _lock(
    resolver: Resolver, requirement: str, version: str, about: str, cutoff: str | None
) -> Lock:
    solved: dict[tuple[Bound, ...], Packages] = {}

    def solve(bounds: list[Bound]) -> Versions:
        flags = []
        if cutoff:
            later = [bound.name for bound in bounds if bound.is_floor]
            flags = [f"--exclude-newer={cutoff}"]
            flags += [f"--exclude-newer-package={name}=2999-01-01T00:00:00Z" for name in later]
        wanted = [requirement, *additions(bounds)]
        packages = solved[tuple(bounds)] = resolver.packages(wanted, map(str, bounds), flags)
        return {name: package.version for name, package in packages.items()}

    outcome = within_bounds(solve, hits_release(version))
    packages = resolver.with_every_wheel(solved[tuple(outcome.held)])
    return resolver.lock(packages, about).noting(*outcome.notes)
