"""Which known breaks concern the installed vLLM."""

from __future__ import annotations

from collections.abc import Mapping

from doctor.analysis.packages import installed, satisfies
from doctor.data.drift import KNOWN_DRIFT, Drift
from doctor.snapshot.model import Snapshot


def concerns_this_vllm(snapshot: Snapshot, drift: Drift) -> bool:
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
    return ",".join(dict.fromkeys(filter(None, ",".join(specifiers).split(","))))
