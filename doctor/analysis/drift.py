"""Which known breaks concern the installed vLLM."""

from collections.abc import Iterator, Mapping

from doctor.analysis.packages import (
    installed,
    requirement_of,
    satisfies,
    vllm_dependency_names,
    vllm_distribution,
)
from doctor.data.drift import KNOWN_DRIFT, Drift
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot


def concerns_this_vllm(snapshot: Snapshot, drift: Drift) -> bool:
    """Whether the installed vLLM has the code that this break hits, by its source or its
    version.
    """
    build, vllm = snapshot.vllm.value, installed(snapshot).get("vllm")
    if drift.trait and build and drift.trait in build.traits:
        return build.traits[drift.trait]
    return bool(vllm and satisfies(vllm.version, drift.vllm))


def is_met(drift: Drift, versions: Mapping[str, str]) -> bool:
    """Whether `versions` holds the broken release, and whatever it breaks only with."""
    conditions = filter(None, [(drift.package, drift.broken), drift.only_with])
    return all(name in versions and satisfies(versions[name], hit) for name, hit in conditions)


def known_bounds(snapshot: Snapshot) -> dict[str, str]:
    """By package, the bounds that vLLM's metadata lacks and that an installer must be told."""
    bounds: dict[str, str] = {}
    for drift in KNOWN_DRIFT:
        if drift.certain and not drift.only_with and concerns_this_vllm(snapshot, drift):
            bounds[drift.package] = joined(bounds.get(drift.package, ""), drift.bound)
    return bounds


def joined(*specifiers: str) -> str:
    """Combine version specifiers into one that all of them hold for."""
    return ",".join(dict.fromkeys(filter(None, ",".join(specifiers).split(","))))


def within_vllm_range(snapshot: Snapshot, name: str, bound: str) -> str:
    """The specifier that holds a package to both `bound` and vLLM's own requirement."""
    requirement = requirement_of(snapshot, "vllm", name)
    return joined(str(requirement.specifier) if requirement else "", bound)


def active_drift(snapshot: Snapshot) -> Iterator[Drift]:
    """The known breaks that the installed versions run into."""
    vllm, packages = vllm_distribution(snapshot), installed(snapshot)
    if snapshot.is_pasted and "dev" in vllm.version:
        raise NotKnown("the version of a development build does not tell which code it has")
    # A pasted list does not say who requires what.
    ours = packages.keys() if snapshot.is_pasted else vllm_dependency_names(snapshot)
    versions = {name: packages[name].version for name in ours & packages.keys()}
    for drift in KNOWN_DRIFT:
        if (
            not drift.only_in_locks
            and concerns_this_vllm(snapshot, drift)
            and is_met(drift, versions)
        ):
            yield drift
