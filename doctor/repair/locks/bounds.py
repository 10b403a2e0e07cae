"""Keep a resolution clear of the releases that are known to break vLLM."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from doctor.analysis.drift import is_met
from doctor.analysis.packages import public_version, satisfies, undeclared
from doctor.data.drift import IN_STEP, KNOWN_DRIFT, Drift
from doctor.repair.locks.resolver import admitted

Versions = Mapping[str, str]


class Bound(NamedTuple):
    name: str
    specifier: str
    effect: str = ""
    """Of breaking it; empty for a mere wish."""
    vital: bool = False
    is_floor: bool = False
    """It is met only by a release later than the one that it rules out."""

    is_addition: bool = False
    """No metadata asks for the package, so the resolution has to."""

    def __str__(self) -> str:
        return self.name + self.specifier


class Outcome(NamedTuple):
    versions: Versions
    held: list[Bound]
    unmet: list[Bound]

    @property
    def notes(self) -> list[str]:
        held = [
            f"{'Added' if b.is_addition else 'Held to'} {b}: otherwise {b.effect}"
            for b in self.held
            if b.effect
        ]
        return held + [f"{b} does not fit here, so {b.effect}" for b in self.unmet if b.effect]


def within_bounds(
    solve: Callable[[list[Bound]], Versions],
    concerns: Callable[[Drift], object],
    *,
    wishes: Sequence[Bound] = (),
    staying: Versions | None = None,
) -> Outcome:
    """Solve, add the bounds that the answer breaks, and repeat. Only a vital one must be met.

    A version in `staying` is the user's own, and moves only for what `check` would report.
    """
    answers: dict[tuple[Bound, ...], Versions] = {}

    def attempt(bounds: list[Bound]) -> Versions:
        if tuple(bounds) not in answers:
            answers[tuple(bounds)] = solve(bounds)
        return answers[tuple(bounds)]

    known: list[Bound] = []
    while True:
        vital = [bound for bound in known if bound.vital]
        attempt(vital)
        optional = [*(bound for bound in known if not bound.vital), *wishes]
        held = vital + admitted(optional, attempt, beside=vital)
        versions = attempt(held)
        fresh = [b for b in broken_bounds(versions, concerns, staying or {}) if b not in known]
        if not fresh:
            return Outcome(versions, held, [bound for bound in optional if bound not in held])
        known += fresh


def broken_bounds(
    versions: Versions, concerns: Callable[[Drift], object], staying: Versions
) -> Iterator[Bound]:
    chosen = {name for name, version in versions.items() if staying.get(name) != version}
    for drift in KNOWN_DRIFT:
        may_move = drift.package in chosen or not drift.only_in_locks
        if may_move and concerns(drift) and is_met(drift, versions):
            is_floor = drift.bound.startswith(">")
            yield Bound(drift.package, drift.bound, drift.effect, drift.certain, is_floor)
    for name, (leader, parts, effect) in IN_STEP.items():
        if name in versions and leader in versions and chosen & {name, leader}:
            wanted = ".".join(public_version(versions[leader]).split(".")[:parts]) + ".*" * bool(
                parts
            )
            if not satisfies(versions[name], f"=={wanted}"):
                yield Bound(name, f"=={wanted}", effect)
    for name in sorted(versions):
        if (needed := undeclared(name, versions[name])) and needed not in versions:
            yield Bound(needed, "", f"{name} cannot be imported", is_addition=True)
    # A folder or index of CPU builds wins, since 2.13.0+cpu sorts above 2.13.0.
    for name in sorted(chosen):
        if name.startswith("torch") and versions[name].endswith("+cpu"):
            yield Bound(name, f"!={versions[name]}", "it has no CUDA", vital=True)


def additions(bounds: Iterable[Bound]) -> list[str]:
    return [bound.name for bound in bounds if bound.is_addition]


def hits_release(version: str) -> Callable[[Drift], object]:
    return lambda drift: satisfies(version, drift.vllm)
