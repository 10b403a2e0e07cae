"""Choose the versions of the packages that `--with` names, together with the release of vLLM.

A resolver would rather go back many releases of a trainer than move vLLM, and say nothing. So
each package is first held to its newest release.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from doctor.analysis.packages import public_version
from doctor.repair.errors import RepairError
from doctor.repair.locks.bounds import affects_release, broken_bounds
from doctor.repair.locks.pylock import LockedPackage
from doctor.repair.locks.resolver import Packages, Resolver, solvable_subset
from doctor.repair.locks.uv import Unsolvable
from doctor.snapshot.packages import normalized
from doctor.snapshot.secrets import without_credentials

_FAR_BEHIND = timedelta(days=180)
_NEVER_PASSED_OVER = ("vllm", "torch")


class Scope(NamedTuple):
    """How far a resolution may stray from the stack that would be taken without `--with`."""

    requirements: Sequence[str] = ()
    constraints: Sequence[str] = ()


class AddedPackages(NamedTuple):
    """What a joint resolution gave."""

    vllm: str | None
    """None if nothing asked for it."""
    requirements: tuple[str, ...]
    """Those that were given, and pins of the versions that were chosen."""
    notes: tuple[str, ...]
    """On each package that is not at its newest."""


class NeedsSource(RepairError):
    """The index has only source distributions of these packages."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(
            f"the index has no wheel of {', '.join(names)}, and building from source runs the "
            "package's own code"
        )
        self.names = tuple(names)


class JointResolution(NamedTuple):
    """Resolves the `wanted` packages beside vLLM."""

    resolver: Resolver
    wanted: Sequence[Requirement]
    why_not: Callable[[str], str | None]
    """Completes a sentence on why a release of vLLM is out of the question."""

    def choose(self, scopes: Sequence[Scope], settled: Collection[str]) -> AddedPackages:
        """Take the first scope in which every package is at its newest, or else the last one.

        The `settled` packages need not be new: vLLM requires them, or they are installed.
        """
        newest = self._newest([r for r in self.wanted if not (_name(r) in settled or r.url)])
        floors = [f"{name}>={public_version(p.version)}" for name, p in newest.items()]
        for scope in scopes:
            with suppress(Unsolvable):
                return self._result(self._solve(scope, floors, vllm_first=True), newest, scope)
        widest = scopes[-1]
        try:
            self._solve(widest, ())
        except Unsolvable as failure:
            if failure.is_the_indexs:
                raise
            raise RepairError(self._conflict(widest), details=failure.details) from None
        held = solvable_subset(floors, lambda some: self._solve(widest, some))
        return self._result(self._solve(widest, held), newest, widest)

    def _newest(self, wanted: Sequence[Requirement]) -> Packages:
        try:
            return self.resolver.find_wheels([f"{r.name}{r.specifier}" for r in wanted])
        except Unsolvable as failure:
            raise (NeedsSource(names) if (names := failure.lacking_wheels) else failure) from None

    def _solve(self, scope: Scope, floors: Sequence[str], *, vllm_first: bool = False) -> Packages:
        """uv gives the newest release to what is asked for first."""
        wanted = list(map(_with_the_extra, self.wanted))
        asked = [*scope.requirements, *wanted] if vllm_first else [*wanted, *scope.requirements]

        def attempt(resolver: Resolver) -> Packages:
            found = resolver.packages(asked, [*scope.constraints, *floors])
            if "vllm" not in found or scope.constraints:
                return found
            versions, vllm = {n: p.version for n, p in found.items()}, found["vllm"].version
            bounds = broken_bounds(versions, affects_release(public_version(vllm)), {})
            required = [str(bound) for bound in bounds if bound.required]
            if not required:
                return found
            return resolver.packages(asked, [*floors, *required, f"vllm=={vllm}"])

        return past_missing_wheels(self.resolver, attempt, self.wanted)[0]

    def _result(self, found: Packages, newest: Packages, scope: Scope) -> AddedPackages:
        pins = [f"{name}=={found[name].version}" for name in newest if name in found]
        notes = tuple(self._on_older_releases(found, newest, scope))
        vllm = found["vllm"].version if "vllm" in found else None
        return AddedPackages(vllm, (*map(str, self.wanted), *pins), notes)

    def _on_older_releases(self, found: Packages, newest: Packages, scope: Scope) -> Iterator[str]:
        for requirement in self.wanted:
            chosen, best = found.get(_name(requirement)), newest.get(_name(requirement))
            if chosen and best and Version(chosen.version) < Version(best.version):
                behind = "far behind" if _is_far_behind(chosen, best) else "behind"
                alone = self._replace(wanted=[requirement])
                reason = alone._why(scope, [f"{best.name}>={best.version}"])
                yield (
                    f"{chosen.name} {chosen.version} is {behind} its newest release: "
                    f"{best.version} {reason or 'does not go with the other packages'}"
                )

    def _conflict(self, scope: Scope) -> str:
        for requirement in self.wanted:
            if reason := self._replace(wanted=[requirement])._why(scope, []):
                return f"{without_credentials(str(requirement))} {reason}"
        named = " and ".join(without_credentials(str(requirement)) for requirement in self.wanted)
        return f"{named} cannot be installed {'together' if self.wanted[1:] else 'in this stack'}"

    def _why(self, scope: Scope, floors: Sequence[str]) -> str | None:
        """Say what one package has against every release of vLLM in the scope, if anything."""
        with suppress(Unsolvable):
            self._solve(scope, floors)
            return None
        try:
            vllm = self._solve(Scope(["vllm"]), floors, vllm_first=True)["vllm"].version
        except Unsolvable:
            return f"goes with no release of vLLM on Python {self.resolver.platform.python}"
        reason = self.why_not(vllm)
        return reason and f"goes with vLLM {vllm}, {reason}"


def past_missing_wheels(
    resolver: Resolver, attempt: Callable[[Resolver], Packages], wanted: Sequence[Requirement]
) -> tuple[Packages, tuple[str, ...]]:
    """Resolve without the dependencies that have no wheel, and return their names too."""
    staying = {*_NEVER_PASSED_OVER, *map(_name, wanted)}
    while True:
        try:
            return attempt(resolver), resolver.excluded
        except Unsolvable as failure:
            fresh = set(failure.lacking_wheels) - staying - set(resolver.excluded)
            if not fresh:
                raise
            resolver = resolver._replace(excluded=(*resolver.excluded, *sorted(fresh)))


def explained(failure: Unsolvable, resolver: Resolver, requirements: Sequence[str]) -> RepairError:
    """Name all the packages that lack a wheel, where uv stops at the first."""
    if failure.lacking_wheels:
        with suppress(Unsolvable):
            wanted = list(map(Requirement, requirements))
            _, names = past_missing_wheels(resolver, lambda r: r.packages(requirements), wanted)
            return NeedsSource(names) if names else failure
    return failure


def one_of(versions: Collection[str], every: Collection[str]) -> str:
    """Return a requirement for exactly these releases of vLLM, among `every` that there is."""
    oldest, newest = min(map(Version, versions)), max(map(Version, versions))
    gaps = (f",!={v}" for v in every if v not in versions and oldest < Version(v) < newest)
    return f"vllm>={oldest},<={newest}{''.join(gaps)}"


def _name(requirement: Requirement) -> str:
    return normalized(requirement.name)


def _with_the_extra(requirement: Requirement) -> str:
    """A trainer gives its range of vLLM under that extra. uv passes over one that is not there."""
    if _name(requirement) == "vllm":
        return str(requirement)
    extras = ",".join(sorted({*requirement.extras, "vllm"}))
    return re.sub(r"^([\w.-]+)(?:\[.*?\])?", rf"\1[{extras}]", str(requirement), count=1)


def _is_far_behind(chosen: LockedPackage, newest: LockedPackage) -> bool:
    """By the days of their uploads, or else by their numbers."""
    then, now = chosen.files[0].upload_time, newest.files[0].upload_time
    if then and now:
        return now - then > _FAR_BEHIND
    return Version(chosen.version).release[:2] != Version(newest.version).release[:2]
