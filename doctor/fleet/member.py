"""One machine of a comparison: the little of its snapshot that has to be kept."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from doctor.engine.diagnose import diagnose
from doctor.findings import Finding, Severity
from doctor.fleet.compared_fields import Area, areas_of
from doctor.snapshot.model import Snapshot

_KNOWN_BY = (
    *(("package", name) for name in ("vllm", "torch", "transformers")),
    *(("python", "Python"), ("driver", "driver"), ("gpu", "GPUs")),
)


class Member(Struct, frozen=True):
    name: str
    taken_at: str
    areas: dict[str, Area]
    findings: tuple[Finding, ...]
    """Errors and warnings."""

    @property
    def stack(self) -> dict[str, str]:
        """The few traits that a stack is known by."""
        traits = ((name, self.areas[area]) for area, name in _KNOWN_BY)
        return {n: area[n].value for n, area in traits if isinstance(area, dict) and n in area}

    @property
    def causes(self) -> dict[tuple[str, Severity], Finding]:
        """The root causes, of which the first of a kind stands for all."""
        causes: dict[tuple[str, Severity], Finding] = {}
        for finding in self.findings:
            if finding.caused_by is None:
                causes.setdefault((finding.id, finding.severity), finding)
        return causes


def member_of(
    name: str, snapshot: Snapshot, ignore: Collection[str] = (), allow: Sequence[str] = ()
) -> Member:
    """`allow` holds patterns for the names of traits that may differ."""
    areas = areas_of(snapshot)
    for pattern in allow:
        for area, traits in areas.items():
            if isinstance(traits, dict):
                kept = (n for n in traits if not fnmatchcase(n.lower(), pattern.lower()))
                areas[area] = {n: traits[n] for n in kept}
    findings = (f for f in diagnose(snapshot, ignore).findings if f.severity is not Severity.INFO)
    return Member(name, snapshot.taken_at, areas, tuple(findings))
