"""The findings about a release that is not installed, for which the way out is another release."""

from msgspec.structs import replace

from doctor.analysis.official_image import about_forward_compatibility, how_it_starts
from doctor.causes.driver import driver_too_old, ptx_too_new
from doctor.data.libraries import COMPATIBILITY_SWITCH
from doctor.findings import Finding, Severity, Tag
from doctor.remedies.actions import Remedy, SetEnv, UpdateDriver
from doctor.remedies.releases import move_to_alternative
from doctor.snapshot.model import Snapshot


def adjust_for_published(finding: Finding, snapshot: Snapshot) -> Finding:
    """Replace a remedy that would repair an install, and allow for forward compatibility."""
    if not (snapshot.published and Tag.INCOMPATIBLE_MACHINE in finding.tags) or finding.remedy.env:
        return finding
    updates = [
        replace(action, alternative=True)
        for action in finding.remedy.actions
        if isinstance(action, UpdateDriver)
    ]
    if finding.id in (driver_too_old.cause.id, ptx_too_new.cause.id):
        lines = (*about_forward_compatibility(snapshot), *finding.evidence)
        finding = replace(finding, evidence=lines)
        if how_it_starts(snapshot) == "forward-if-set":
            switch = SetEnv(COMPATIBILITY_SWITCH, "1")
            remedy = Remedy("Turn forward compatibility on", [switch, *updates])
            return replace(finding, severity=Severity.WARNING, remedy=remedy)
    if finding.severity is not Severity.ERROR:
        return replace(finding, remedy=Remedy("If you need them, use another release", updates))
    return replace(finding, remedy=move_to_alternative(snapshot, updates))
