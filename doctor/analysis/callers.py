"""What an installed package declares of vLLM."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from packaging.requirements import Requirement

from doctor.analysis.packages import extras_of, installed_if_known, parse_version, satisfies
from doctor.data.release_index.launch import Releases, indexed
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution

_ON_VLLM = re.compile(r"(?i)vllm(?![\w.-])")


class DeclaredRange(NamedTuple):
    """A requirement on vLLM, and the extra that it belongs to."""

    specifier: str
    extra: str

    def allows(self, version: str) -> bool:
        """A post-release counts as its release: `<=0.8.5` is not meant to rule 0.8.5.post1 out."""
        parsed = parse_version(version)
        if parsed is None or parsed.is_devrelease:
            return True
        return any(
            satisfies(v, self.specifier) is not False for v in (version, parsed.base_version)
        )


def requires_vllm(distribution: Distribution) -> bool:
    return any(map(_ON_VLLM.match, distribution.requires))


def declared_ranges(distribution: Distribution) -> list[DeclaredRange]:
    """Its requirements on vLLM: any outside an extra, or else all, the extra `vllm` first."""
    ranges = sorted(set(_ranges(distribution)), key=lambda r: (r.extra != "vllm", r.extra, r))
    return [found for found in ranges if not found.extra] or ranges


def is_allowed(ranges: list[DeclaredRange], version: str) -> bool:
    """Which extra was installed is not recorded, so any one that allows the version will do."""
    return not ranges or any(found.allows(version) for found in ranges)


def allowed_releases(ranges: list[DeclaredRange]) -> Releases:
    return frozenset(release for release in indexed() if is_allowed(ranges, release))


def allowed_by_callers(snapshot: Snapshot) -> dict[str, Releases]:
    """The releases that each installed caller's metadata allows, if that is not all."""
    packages = installed_if_known(snapshot)
    callers = (packages[c.name] for c in snapshot.callers.value or () if c.name in packages)
    allowed = {caller.name: allowed_releases(declared_ranges(caller)) for caller in callers}
    return {name: releases for name, releases in allowed.items() if len(releases) < len(indexed())}


def _ranges(distribution: Distribution) -> Iterator[DeclaredRange]:
    for line in filter(_ON_VLLM.match, distribution.requires):
        with suppress(ValueError):
            yield DeclaredRange(str(Requirement(line).specifier), extras_of(line)[0])
