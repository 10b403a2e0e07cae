"""Lock one release of vLLM, with the dependencies of its day."""

from contextlib import suppress
from datetime import date, datetime, timedelta, timezone

from doctor.repair.locks.bounds import additions, packages_within_bounds
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.resolver import Packages, Resolver
from doctor.repair.locks.uv import Unsolvable
from doctor.repair.locks.wishes import Bound

_DAYS_OF_GRACE = (1, 30)
"""The second is for a release whose dependencies came late, or have been withdrawn since."""


def lock_release(
    resolver: Resolver, requirement: str, about: str, released: datetime | None = None
) -> Lock:
    """Lock `requirement` with the dependencies that were current when its wheel was uploaded.

    `released` is the date to use if the index gives none.
    """
    vllm = resolver.find_wheels([requirement])["vllm"]
    released = max((file.upload_time for file in vllm.files if file.upload_time), default=released)
    ceilings = [Bound(*ceiling) for ceiling in resolver.torch_builds.ceilings().items()]

    def as_of(day: date | None) -> Lock:
        def resolve(bounds: list[Bound]) -> Packages:
            later = [bound.name for bound in bounds if bound.is_floor]
            flags = [f"--exclude-newer={day}T23:59:59Z"]
            flags += [f"--exclude-newer-package={name}=2999-01-01T00:00:00Z" for name in later]
            wanted = [requirement, *additions(bounds)]
            return resolver.packages(wanted, map(str, bounds), flags if day else ())

        packages, notes = packages_within_bounds(resolve, vllm.version, ceilings)
        dated = f"{about}, as of {day}" if day else about
        return resolver.lock(resolver.with_every_wheel(packages), dated).noting(*notes)

    if released:
        for days in _DAYS_OF_GRACE:
            with suppress(Unsolvable):
                return as_of(released.astimezone(timezone.utc).date() + timedelta(days))
    elif vllm.is_archive:
        return as_of(None)
    why = "Those of its day do not resolve" if released else "The index gives no dates"
    return as_of(None).noting(f"{why}, so these are today's dependencies, under the known bounds")
