"""The distributions in use, and what vLLM requires of them, directly or not."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache, reduce

from msgspec import Struct
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from doctor.analysis.cache import per_snapshot
from doctor.analysis.markers import marker_holds
from doctor.data.usage import UNDECLARED
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.log import NOT_TOLD
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution, Overwritten, in_use, normalized
from doctor.snapshot.python import Interpreter

_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']*)["']""")
_NAME_AND_RANGE = re.compile(
    r"([A-Za-z0-9][\w.-]*) *(?:\[([\w., -]*)\])? *(\()?((?:[<>=!~][^\[()@]*)?)(?(3)\))"
)
_WHICHEVER_IS_ACTIVE = Interpreter("python", "", "system", "")
_specifier = cache(SpecifierSet)
_Markers = frozenset[tuple[str, str]]


class DeclaredRequirement(Struct, frozen=True, dict=True):
    """One distribution's requirement of another."""

    owner: Distribution
    name: str
    specifier: SpecifierSet
    extras: frozenset[str]

    def __str__(self) -> str:
        return f"{self.name}{self.specifier}"

    def allows(self, version: str) -> bool:
        """One that cannot be compared passes. Each machine of a fleet asks the same."""
        verdicts: dict[str, bool] = vars(self).setdefault("verdicts", {})
        if version not in verdicts:
            verdicts[version] = satisfies(version, self.specifier) is not False
        return verdicts[version]

    @property
    def pin(self) -> str | None:
        exact = [s.version for s in self.specifier if s.operator == "==" and "*" not in s.version]
        return exact[0] if exact else None


@cache
def parse_version(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None


def public_version(version: str) -> str:
    """Without its local part: `2.6.0` for `2.6.0+cu124`."""
    return version.partition("+")[0]


def satisfies(version: str, specifier: SpecifierSet | str) -> bool | None:
    """None if the version is not one that can be compared."""
    if not specifier:
        return True
    if (comparable := parse_version(version)) is None:
        return None
    if isinstance(specifier, str):
        try:
            specifier = _specifier(specifier)
        except InvalidSpecifier:
            # Such as `==` and another distribution's malformed version.
            return None
    return specifier.contains(comparable, prereleases=True)


@per_snapshot
def installed(snapshot: Snapshot) -> dict[str, Distribution]:
    return in_use(snapshot.distributions.require())


def interpreter_of(snapshot: Snapshot) -> Interpreter:
    """Pasted text need not name one."""
    if snapshot.log:
        return snapshot.interpreter.value or _WHICHEVER_IS_ACTIVE
    return snapshot.interpreter.require()


def installed_if_known(snapshot: Snapshot) -> dict[str, Distribution]:
    return installed(snapshot) if snapshot.distributions.value else {}


def vllm_distribution(snapshot: Snapshot) -> Distribution:
    vllm = installed(snapshot).get("vllm")
    if vllm is None:
        raise NotKnown(NOT_TOLD if snapshot.log else "vLLM is not installed")
    if vllm.unreadable:
        raise NotKnown("vLLM's metadata cannot be read", failed=True)
    return vllm


def requirement_of(snapshot: Snapshot, owner: str, name: str) -> DeclaredRequirement | None:
    """Several lines may name one package, and installers hold it to all of them."""
    distribution = installed(snapshot).get(owner)
    demands = requirements_of(snapshot, distribution) if distribution else ()
    lines = [demand for demand in demands if demand.name == name]
    return reduce(_both, lines) if lines else None


def _both(one: DeclaredRequirement, other: DeclaredRequirement) -> DeclaredRequirement:
    specifier, extras = one.specifier & other.specifier, one.extras | other.extras
    return DeclaredRequirement(one.owner, one.name, specifier, extras)


def requirements_of(
    snapshot: Snapshot, owner: Distribution, extra: str = ""
) -> tuple[DeclaredRequirement, ...]:
    """With an `extra`, only what it adds."""
    return _demands(owner, extra, _markers(snapshot))


@per_snapshot
def vllm_requirements(snapshot: Snapshot) -> tuple[DeclaredRequirement, ...]:
    """Every requirement that can be reached from vLLM, extras included."""
    vllm = vllm_distribution(snapshot)
    markers, packages = _markers(snapshot), installed(snapshot)
    demands: list[DeclaredRequirement] = []
    queue = [(vllm, "")]
    seen = {("vllm", "")}
    for distribution, extra in queue:
        for demand in _demands(distribution, extra, markers):
            demands.append(demand)
            for wanted in ("", *sorted(demand.extras)):
                if demand.name in packages and (demand.name, wanted) not in seen:
                    seen.add((demand.name, wanted))
                    queue.append((packages[demand.name], wanted))
    return tuple(demands)


@per_snapshot
def vllm_dependency_names(snapshot: Snapshot) -> frozenset[str]:
    """vLLM, torch and whatever vLLM requires."""
    vllm = installed(snapshot).get("vllm")
    demands = vllm_requirements(snapshot) if vllm and not vllm.unreadable else ()
    return frozenset({"vllm", "torch", *(demand.name for demand in demands)})


def overwritten_wheels(snapshot: Snapshot) -> dict[str, Overwritten]:
    """By the wheel whose libraries were lost, the first of them."""
    listed = snapshot.missing_files.value or ()
    return {files.package: files.overwritten[0] for files in listed if files.overwritten}


@per_snapshot
def _markers(snapshot: Snapshot) -> _Markers:
    return frozenset(interpreter_of(snapshot).markers.items())


@cache
def _demands(owner: Distribution, extra: str, markers: _Markers) -> tuple[DeclaredRequirement, ...]:
    """With an `extra`, only what it adds. Lines of other extras, the majority, are not parsed."""
    demands = []
    for line in _lines_for(owner.requires, extra):
        text, _, marker = line.partition(";")
        extras = _EXTRA.findall(marker) if "extra" in marker else []
        wanted = any(normalized(name) == extra for name in extras) if extra else not extras
        # Old releases carry lines that today's grammar rejects; those say nothing we can check.
        with suppress(ValueError):
            if wanted and (not marker or _holds(marker, extra, markers)):
                demands.append(DeclaredRequirement(owner, *_requirement(text.strip())))
    if not extra and (name := undeclared(owner.name, owner.version)):
        demands.append(DeclaredRequirement(owner, *_requirement(name)))
    return tuple(demands)


def _lines_for(requires: tuple[str, ...], extra: str) -> list[str]:
    if extra:
        return [line for line in requires if ";" in line]
    return [line for line in requires if "extra ==" not in line]


def undeclared(package: str, version: str) -> str | None:
    """What it needs, though its metadata does not say so."""
    versions, name = UNDECLARED.get(package, ("", None))
    return name if name and satisfies(version, versions) else None


@cache
def _holds(marker: str, extra: str, markers: _Markers) -> bool:
    if _EXTRA.fullmatch(marker.strip()):
        return True
    if not markers:
        raise NotKnown("the interpreter's platform is not known")
    return marker_holds(marker, {**dict(markers), "extra": extra})


@cache
def _requirement(text: str) -> tuple[str, SpecifierSet, frozenset[str]]:
    # Nearly all lines are this simple, and the full parser takes several times as long.
    if simple := _NAME_AND_RANGE.fullmatch(text):
        extras = frozenset(map(normalized, (simple[2] or "").replace(",", " ").split()))
        return normalized(simple[1]), _specifier(simple[4]), extras
    from packaging.requirements import Requirement

    requirement = Requirement(text)
    extras = frozenset(map(normalized, requirement.extras))
    return normalized(requirement.name), requirement.specifier, extras
