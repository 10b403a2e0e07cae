"""Read and rewrite one requirement as a person has declared it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from packaging.markers import UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement

from doctor.analysis.drift import joined
from doctor.analysis.packages import satisfies
from doctor.repair.homes.home import StackChange
from doctor.repair.locks.requirements import InvalidLock, require_parsable
from doctor.repair.locks.wishes import Bound
from doctor.snapshot.packages import normalized

_PARTS = re.compile(r"(\s*[\w.-]+\s*(?:\[[^\]]*\])?\s*)(.*?)(\s*(?:;.*)?)", re.S)


def declared(text: object, markers: dict[str, str]) -> Requirement | None:
    """Return the requirement with its name normalized, if it is one and applies here."""
    with suppress(InvalidLock, InvalidRequirement, UndefinedEnvironmentName):
        if isinstance(text, str):
            require_parsable(text)
            found = Requirement(text.strip())
            found.name = normalized(found.name)
            return found if not found.marker or found.marker.evaluate(markers) else None
    return None


def exact_version(requirement: Requirement) -> str | None:
    pins = (c.version for c in requirement.specifier if c.operator in ("==", "==="))
    return next((version for version in pins if "*" not in version), None)


def ranges_of(requirements: Iterable[Requirement], *, required: bool) -> Iterator[Bound]:
    """An exact pin is no range: it says what was installed, and would hold a new stack back."""
    for requirement in requirements:
        if requirement.name != "vllm" and not requirement.url:
            specifier = "" if exact_version(requirement) else str(requirement.specifier)
            if required or specifier:
                yield Bound(requirement.name, specifier, is_addition=required)


def refitted(text: str, requirement: Requirement, change: StackChange) -> str:
    """Rewrite `text` so that it allows the new version, and keep every clause that does."""
    version = change.versions.get(requirement.name)
    if requirement.url or requirement.name not in change.stack or not version:
        return text
    if satisfies(version, requirement.specifier) is not False:
        return text
    if exact_version(requirement):
        return with_specifier(text, f"=={version}")
    return with_specifier(text, ",".join(c for c in _clauses(text) if satisfies(version, c)))


def has_to_go(requirement: Requirement, change: StackChange) -> bool:
    """A range is left to the resolver, which may find a version that fits the new stack."""
    is_pinned = bool(exact_version(requirement))
    return requirement.name in change.unwanted or (
        is_pinned and requirement.name in change.obsolete
    )


def narrowed(text: str, specifier: str) -> str:
    return with_specifier(text, joined(*_clauses(text), specifier))


def with_specifier(text: str, specifier: str) -> str:
    start, _, end = _split(text)
    return (start if specifier else start.rstrip()) + specifier + end


def holds(requirements: Sequence[Requirement], bound: Bound) -> bool:
    """Whether the requirements keep a package within a bound, as far as their clauses show."""
    own = [r for r in requirements if r.name == bound.name]
    if bound.is_addition:
        return bool(own)
    pins = list(filter(None, map(exact_version, own)))
    clauses = [clause for requirement in own for clause in requirement.specifier]

    def is_implied(wanted: str) -> bool:
        limits = (c.version for c in clauses if c.operator[0] == wanted[0] and wanted[0] in "<>")
        is_named = wanted in map(str, clauses)
        return is_named or any(satisfies(version, wanted) for version in (*pins, *limits))

    return all(map(is_implied, bound.specifier.split(",")))


def _clauses(text: str) -> list[str]:
    return [clause.strip() for clause in _split(text)[1].strip("()").split(",") if clause.strip()]


def _split(text: str) -> tuple[str, str, str]:
    """Return the name with its extras, the specifier, and the marker."""
    parts = _PARTS.fullmatch(text)
    assert parts
    return parts[1], parts[2], parts[3]
