"""One machine of a comparison: only as much of its snapshot as is compared."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from doctor.engine.diagnose import diagnose
from doctor.findings import Finding, Severity
from doctor.fleet.compared_fields import Area, areas_of
from doctor.snapshot.model import Snapshot

_SUMMARY = {
    "package": ("vllm", "torch", "transformers"),
    "python": ("Python",),
    "driver": ("driver",),
    "gpu": ("GPUs",),
}


class Member(Struct, frozen=True):
    """A machine's compared fields and findings."""

    name: str
    taken_at: str
    areas: dict[str, Area]
    findings: tuple[Finding, ...]
    """Errors and warnings."""

    @property
    def stack(self) -> dict[str, str]:
        """The few fields that summarize its stack."""
        fields = ((name, self.areas[area]) for area in _SUMMARY for name in _SUMMARY[area])
        return {n: area[n].value for n, area in fields if isinstance(area, dict) and n in area}

    @property
    def causes(self) -> dict[tuple[str, Severity], Finding]:
        """The first root cause of each id and severity."""
        causes: dict[tuple[str, Severity], Finding] = {}
        for finding in self.findings:
            if finding.caused_by is None:
                causes.setdefault((finding.id, finding.severity), finding)
        return causes


def member_of(
    name: str, snapshot: Snapshot, ignore: Collection[str] = (), allow: Sequence[str] = ()
) -> Member:
    """Diagnose a snapshot and read its fields, except those that match a pattern in `allow`."""
    areas = areas_of(snapshot)
    for pattern in allow:
        for area, fields in areas.items():
            if isinstance(fields, dict):
                kept = (n for n in fields if not fnmatchcase(n.lower(), pattern.lower()))
                areas[area] = {n: fields[n] for n in kept}
    findings = (f for f in diagnose(snapshot, ignore).findings if f.severity is not Severity.INFO)
    return Member(name, snapshot.taken_at, areas, tuple(findings))
