"""Keep a resolution clear of the releases that are known to break vLLM."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from doctor.analysis.drift import is_met
from doctor.analysis.packages import public_version, satisfies, undeclared
from doctor.data.cuda import BINDINGS, RUNTIMES
from doctor.data.drift import IN_STEP, KNOWN_DRIFT, Drift
from doctor.repair.locks.resolver import Packages, solvable_subset
from doctor.repair.locks.uv import Unsolvable
from doctor.repair.locks.wishes import Bound

Versions = Mapping[str, str]


class Resolution(NamedTuple):
    """The versions that were chosen, the bounds that they meet, and notes on those for the lock."""

    versions: Versions
    applied: list[Bound]
    notes: list[str]


def within_bounds(
    solve: Callable[[list[Bound]], Versions],
    concerns: Callable[[Drift], object],
    *,
    preferences: Sequence[Bound] = (),
    staying: Versions | None = None,
) -> Resolution:
    """Solve, add the bounds that the answer breaks, and repeat. Only required ones must be met.

    `concerns` picks the known drifts that affect this vLLM, and `preferences` are met if possible.
    A version in `staying` is the user's own, and moves only for what `check` would report.
    """
    cached = cache(lambda *bounds: solve(list(bounds)))
    known: list[Bound] = []
    while True:
        required = [bound for bound in known if bound.required]
        optional = [*(bound for bound in known if not bound.required), *preferences]
        try:
            versions = cached(*(applied := required + optional))
        except Unsolvable:
            if not optional:
                raise
            cached(*required)
            applied = required + solvable_subset(optional, lambda b: cached(*b), base=required)
            versions = cached(*applied)
        fresh = [b for b in broken_bounds(versions, concerns, staying or {}) if b not in known]
        if not fresh:
            break
        known += fresh
    notes = [
        f"{'Added' if b.is_addition else 'Held to'} {b}: otherwise {b.effect}"
        for b in applied
        if b.effect
    ]
    unmet = [bound for bound in optional if bound.effect and bound not in applied]
    notes += [f"{bound} does not fit here, so {bound.effect}" for bound in unmet]
    return Resolution(versions, applied, notes)


def packages_within_bounds(
    resolve: Callable[[list[Bound]], Packages],
    vllm: str,
    preferences: Sequence[Bound] = (),
) -> tuple[Packages, list[str]]:
    """Resolve within the bounds for this release of vLLM. Returns the packages and the notes."""
    solved: dict[tuple[Bound, ...], Packages] = {}

    def solve(bounds: list[Bound]) -> Versions:
        packages = solved[tuple(bounds)] = resolve(bounds)
        return {name: package.version for name, package in packages.items()}

    resolution = within_bounds(solve, affects_release(vllm), preferences=preferences)
    return solved[tuple(resolution.applied)], resolution.notes


def broken_bounds(
    versions: Versions, concerns: Callable[[Drift], object], staying: Versions
) -> Iterator[Bound]:
    """Yield the bounds that these versions break. The arguments are those of `within_bounds`."""
    chosen = {name for name, version in versions.items() if staying.get(name) != version}
    for drift in KNOWN_DRIFT:
        may_move = drift.package in chosen or not drift.only_in_locks
        if may_move and concerns(drift) and is_met(drift, versions):
            is_floor = drift.bound.startswith(">")
            yield Bound(drift.package, drift.bound, drift.effect, drift.certain, is_floor)
    for name, (leader, _, _) in IN_STEP.items():
        bound = (
            in_step_with(name, versions) if name in versions and chosen & {name, leader} else None
        )
        if bound and not satisfies(versions[name], bound.specifier):
            yield bound
    runtimes = [name for name in RUNTIMES if name in versions]
    for name in BINDINGS:
        if name in versions and len(runtimes) == 1 and chosen & {name, *runtimes}:
            specifier = f"=={versions[runtimes[0]].partition('.')[0]}.*"
            if not satisfies(versions[name], specifier):
                yield Bound(name, specifier, "it is for another CUDA than torch")
    for name in sorted(versions):
        if (needed := undeclared(name, versions[name])) and needed not in versions:
            yield Bound(needed, "", f"{name} cannot be imported", is_addition=True)
    # A folder or index of CPU builds wins, since 2.13.0+cpu sorts above 2.13.0.
    for name in sorted(chosen):
        if name.startswith("torch") and versions[name].endswith("+cpu"):
            yield Bound(name, f"!={versions[name]}", "it has no CUDA", required=True)


def in_step_with(name: str, versions: Versions) -> Bound | None:
    """Return the bound by which a package follows another, if that one is among the versions."""
    leader, parts, effect = IN_STEP[name]
    if leader not in versions:
        return None
    start = ".".join(public_version(versions[leader]).split(".")[:parts])
    return Bound(name, f"=={start}.*" if parts else f"=={start}", effect)


def additions(bounds: Iterable[Bound]) -> list[str]:
    """Return the packages that have to be asked for, because no metadata does."""
    return [bound.name for bound in bounds if bound.is_addition]


def affects_release(version: str) -> Callable[[Drift], object]:
    return lambda drift: satisfies(version, drift.vllm)
