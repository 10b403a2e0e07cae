"""Add packages to a lock, and move as few of its pins as that takes."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement

from doctor.analysis.packages import public_version, satisfies
from doctor.repair.locks.bounds import Versions, additions, affects_release, within_bounds
from doctor.repair.locks.lock import Lock, Pin
from doctor.repair.locks.metadata_wheel import write_metadata_wheel
from doctor.repair.locks.resolver import Resolver
from doctor.repair.locks.uv import Unsolvable
from doctor.repair.locks.wishes import Bound, Wishes
from doctor.snapshot.packages import normalized


def anchors(lock: Lock) -> list[str]:
    """Return the lines that hold a resolution to the lock's build of vLLM and of torch."""
    return [*lock.options, *(p.strict for p in lock.pins if p.url or p.name == "vllm")]


def extended(
    lock: Lock, resolver: Resolver, added: Sequence[str], wishes: Wishes, *, may_move: bool
) -> Lock:
    """`lock` is for the resolver's Python. The foreign packages that stay are left out of it."""
    locked, foreign = lock.versions, {package.name: package.version for package in wishes.foreign}
    vllm = locked.get("vllm", "")
    same_vllm = wishes.pinned.get("vllm") == vllm
    own = {n: v for n, v in wishes.pinned.items() if same_vllm or n not in locked}
    preferred = {**locked, **own, **foreign}
    held = [Bound(n, f"=={v}") for n, v in foreign.items() if locked.get(n, v) != v]
    with tempfile.TemporaryDirectory() as scratch:
        for package in wishes.foreign:
            write_metadata_wheel(package, Path(scratch))

        def beside_every_pin(bounds: list[Bound]) -> Versions:
            asked = [*added, *additions(bounds)]
            further = (str(bound) for bound in bounds if bound.name not in locked)
            constraints = [*(pin.strict for pin in lock.pins), *further]
            lines = [*lock.options, *asked]
            found = resolver.versions(lines, constraints, preferred, Path(scratch)) if asked else {}
            return {**found, **locked}

        def solve(bounds: list[Bound]) -> Versions:
            if not may_move:
                return beside_every_pin(bounds)
            if not same_vllm and all(_is_met(bound, locked) for bound in bounds):
                with suppress(Unsolvable):
                    return beside_every_pin(bounds)
            asked = [*added, *anchors(lock), *additions(bounds)]
            return resolver.versions(asked, map(str, bounds), preferred, Path(scratch))

        outcome = within_bounds(
            solve,
            affects_release(public_version(vllm)),
            preferences=[*held, *wishes.ranges],
            staying=locked,
        )
    versions = {n: v for n, v in outcome.versions.items() if foreign.get(n) != v}
    named = {normalized(r.name): str(r) for r in map(Requirement, added) if r.url}
    new = [Pin(n, v).strict for n, v in versions.items() if locked.get(n) != v and n not in named]
    wanted = [*new, *named.values()]
    found = resolver.lock(resolver.find_wheels([*lock.options, *wanted] if wanted else []), "")
    pins = {p.name: p for p in (*lock.pins, *found.pins) if p.name in versions}
    return replace(
        lock,
        pins=tuple(pins[name] for name in sorted(pins)),
        glibc=max(filter(None, (lock.glibc, found.glibc)), default=None),
        download=lock.download and lock.download + found.download,
        notes=tuple(dict.fromkeys([*lock.notes, *outcome.notes])),
        options=tuple(dict.fromkeys([*lock.options, *found.options])),
    )


def _is_met(bound: Bound, versions: Versions) -> bool:
    return bound.name not in versions or bool(satisfies(versions[bound.name], bound.specifier))
