"""The distributions in use, and what vLLM requires of them, directly or not."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, reduce

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from doctor.analysis.cache import per_snapshot
from doctor.data.usage import UNDECLARED
from doctor.snapshot.fact import Fact, NotKnown, known
from doctor.snapshot.log import NOT_IN_THE_TEXT
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution, Overwritten, in_use, normalized
from doctor.snapshot.python import Interpreter

_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']*)["']""")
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
        """Whether a version meets it, or cannot be compared. Cached, since a fleet asks often."""
        verdicts: dict[str, bool] = vars(self).setdefault("verdicts", {})
        if version not in verdicts:
            verdicts[version] = satisfies(version, self.specifier) is not False
        return verdicts[version]

    @property
    def pin(self) -> str | None:
        """The one version that it allows, if it uses `==`."""
        exact = [s.version for s in self.specifier if s.operator == "==" and "*" not in s.version]
        return exact[0] if exact else None


@cache
def parse_version(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None


def public_version(version: str) -> str:
    """A version without its local part: `2.6.0` for `2.6.0+cu124`."""
    return version.partition("+")[0]


def satisfies(version: str, specifier: SpecifierSet | str) -> bool | None:
    """Whether a version is in a range, pre-releases included. None if it cannot be compared."""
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
    """The distributions that Python would import, by name."""
    return in_use(snapshot.distributions.require())


def interpreter_of(snapshot: Snapshot) -> Interpreter:
    """The examined interpreter, or a plain `python` if pasted text or an image names none."""
    if snapshot.is_pasted or snapshot.published:
        return snapshot.interpreter.value or _WHICHEVER_IS_ACTIVE
    return snapshot.interpreter.require()


def installed_if_known(snapshot: Snapshot) -> dict[str, Distribution]:
    return installed(snapshot) if snapshot.distributions.value else {}


def require_all_metadata(snapshot: Snapshot) -> None:
    """Raise `NotKnown` if reading some distribution's metadata failed."""
    for distribution in snapshot.distributions.require():
        if distribution.read_failed:
            raise NotKnown(distribution.unreadable or "", failed=True)


def vllm_distribution(snapshot: Snapshot) -> Distribution:
    vllm = installed(snapshot).get("vllm")
    if vllm is None:
        raise NotKnown(NOT_IN_THE_TEXT if snapshot.is_pasted else "vLLM is not installed")
    if vllm.unreadable:
        raise NotKnown(f"vLLM's metadata cannot be read: {vllm.unreadable}", failed=True)
    return vllm


def requirement_of(snapshot: Snapshot, owner: str, name: str) -> DeclaredRequirement | None:
    """What one distribution requires of another, with several lines combined as installers do."""
    distribution = installed(snapshot).get(owner)
    requirements = requirements_of(snapshot, distribution) if distribution else ()
    lines = [requirement for requirement in requirements if requirement.name == name]
    return reduce(_both, lines) if lines else None


def _both(one: DeclaredRequirement, other: DeclaredRequirement) -> DeclaredRequirement:
    specifier, extras = one.specifier & other.specifier, one.extras | other.extras
    return DeclaredRequirement(one.owner, one.name, specifier, extras)


def requirements_of(
    snapshot: Snapshot, owner: Distribution, extra: str = ""
) -> tuple[DeclaredRequirement, ...]:
    """What a distribution requires here. With an `extra`, only what that adds."""
    return _requirements(owner, extra, _markers(snapshot))


@per_snapshot
def vllm_requirements(snapshot: Snapshot) -> tuple[DeclaredRequirement, ...]:
    """Every requirement that can be reached from vLLM, extras included."""
    vllm = vllm_distribution(snapshot)
    markers, packages = _markers(snapshot), installed(snapshot)
    requirements: list[DeclaredRequirement] = []
    queue = [(vllm, "")]
    seen = {("vllm", "")}
    for distribution, extra in queue:
        for requirement in _requirements(distribution, extra, markers):
            requirements.append(requirement)
            for wanted in ("", *sorted(requirement.extras)):
                if requirement.name in packages and (requirement.name, wanted) not in seen:
                    seen.add((requirement.name, wanted))
                    queue.append((packages[requirement.name], wanted))
    return tuple(requirements)


@per_snapshot
def vllm_dependency_names(snapshot: Snapshot) -> frozenset[str]:
    """The names of vLLM, torch and all that vLLM requires. Other packages are not judged."""
    vllm = installed(snapshot).get("vllm")
    requirements = vllm_requirements(snapshot) if vllm and not vllm.unreadable else ()
    return frozenset({"vllm", "torch", *(requirement.name for requirement in requirements)})


def parse_requirements_ahead(
    distributions: Fact[tuple[Distribution, ...]], interpreter: Fact[Interpreter]
) -> None:
    """Fill the caches while other probes still run: this is half of the rules' work."""
    # A rule meets the same error, and the engine reports it.
    with suppress(Exception):
        vllm_dependency_names(Snapshot(distributions=distributions, interpreter=interpreter))


def overwritten_wheels(snapshot: Snapshot) -> dict[str, Overwritten]:
    """For each wheel whose libraries another has overwritten, the first such file."""
    listed = snapshot.missing_files.value or ()
    return {files.package: files.overwritten[0] for files in listed if files.overwritten}


@per_snapshot
def _markers(snapshot: Snapshot) -> _Markers:
    return frozenset(interpreter_of(snapshot).markers.items())


@cache
def _requirements(
    owner: Distribution, extra: str, markers: _Markers
) -> tuple[DeclaredRequirement, ...]:
    """With an `extra`, only what it adds. Lines of other extras, the majority, are not parsed."""
    lines = [line for line in owner.requires if extra in extras_of(line)]
    if not extra and (name := undeclared(owner.name, owner.version)):
        lines.append(name)
    return tuple(
        DeclaredRequirement(
            owner, normalized(r.name), r.specifier, frozenset(map(normalized, r.extras))
        )
        for line in lines
        if (r := _if_it_applies(line, extra, markers))
    )


def required_names(distribution: Distribution) -> set[str]:
    """The names that a distribution requires outside its extras, whatever the platform."""
    lines = (line for line in distribution.requires if not _EXTRA.search(line))
    return {normalized(re.split(r"[^\w.-]", line)[0]) for line in lines}


def extras_of(line: str) -> list[str]:
    """The extras that a requirement belongs to, or the empty name."""
    if "extra" not in line:
        return [""]
    return [normalized(name) for name in _EXTRA.findall(line.partition(";")[2])] or [""]


def undeclared(package: str, version: str) -> str | None:
    """The package that this one needs, although its metadata does not say so."""
    versions, name = UNDECLARED.get(package, ("", None))
    return name if name and satisfies(version, versions) else None


@cache
def _if_it_applies(line: str, extra: str, markers: _Markers) -> Requirement | None:
    # Old releases carry lines that today's grammar rejects; those say nothing we can check.
    with suppress(ValueError):
        requirement = Requirement(line)
        if requirement.marker is None or _EXTRA.fullmatch(str(requirement.marker)):
            return requirement
        if not markers:
            raise NotKnown("the interpreter's platform is not known")
        if requirement.marker.evaluate({**dict(markers), "extra": extra}):
            return requirement
    return None


def on_index(distribution: Distribution) -> bool:
    """Whether asking an index for this name and version would bring the same files."""
    version = distribution.version
    return distribution.origin == "index" and "+" not in version and "dev" not in version


def with_package_list(snapshot: Snapshot) -> Snapshot:
    """The snapshot, with an empty list of packages if a log gave none."""
    return snapshot if snapshot.distributions.value else replace(snapshot, distributions=known(()))


def is_in_user_site(snapshot: Snapshot, name: str) -> bool:
    distribution = installed(snapshot).get(name)
    user_site = interpreter_of(snapshot).user_site
    return distribution is not None and distribution.location == user_site


def minor_of(python: str) -> str:
    """Return `3.12` for `3.12.3`."""
    return ".".join(python.split(".")[:2])


def why_not_in_place(snapshot: Snapshot, names: Iterable[str]) -> str | None:
    """Why pip must not change these packages in this environment, or None if it may."""
    if interpreter_of(snapshot).externally_managed:
        return "the system's package manager owns this Python"
    for name in names:
        distribution = installed(snapshot).get(name)
        if distribution and distribution.is_the_systems:
            return f"{distribution.installer} installed this {name}, and pip must not replace it"
    return None
