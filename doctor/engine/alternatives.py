"""Find the newest release on which a launch, or some code, does not break."""

from collections.abc import Collection, Iterable, Sequence

from doctor.analysis.official_image import DISABLE_REQUIRE
from doctor.causes.launch import model_too_new
from doctor.causes.packages import caller_vllm_mismatch, python_unsupported
from doctor.data.libraries import COMPATIBILITY_SWITCH
from doctor.engine.diagnose import findings_of
from doctor.findings import Finding, Severity, Tag
from doctor.findings.cause import Rule
from doctor.snapshot.model import Snapshot
from doctor.snapshot.release import OtherRelease

# Their warnings leave vLLM running, and still keep a release from being called safe.
_BREAK_AS_WARNINGS = (caller_vllm_mismatch.cause.id, python_unsupported.cause.id)


def newest_that_works(
    candidates: Iterable[Snapshot], rules: Sequence[Rule], ignore: Collection[str]
) -> OtherRelease | None:
    """Judge one snapshot for each release, the newest first. None if none suits the machine.

    Where something breaks on each, it is the newest of those with the fewest breaks.
    """
    judging = [
        r for r in rules if Tag.DEPENDS_ON_RELEASE in r.cause.tags and r.cause.id not in ignore
    ]
    of_machine = [rule for rule in judging if Tag.INCOMPATIBLE_MACHINE in rule.cause.tags]
    others = [rule for rule in judging if rule not in of_machine]
    best: tuple[tuple[int, ...], OtherRelease] | None = None
    for snapshot in candidates:
        machine = findings_of(snapshot, of_machine)
        if snapshot.release is None or any(map(_breaks, machine)):
            continue
        findings = findings_of(snapshot, others)
        variables = [name for finding in machine for name in _variables_for(finding)]
        breaks = sum(map(_breaks, findings))
        lacks_model = any(finding.id == model_too_new.cause.id for finding in findings)
        cost = breaks, DISABLE_REQUIRE in variables, lacks_model
        if best is None or cost < best[0]:
            best = (
                cost,
                OtherRelease(snapshot.release.version, not any(cost[:2]), tuple(variables[:1])),
            )
        if not any(cost):
            break
    return best[1] if best else None


def _breaks(finding: Finding) -> bool:
    return finding.severity is Severity.ERROR or finding.id in _BREAK_AS_WARNINGS


def _variables_for(finding: Finding) -> list[str]:
    return [name for name in (COMPATIBILITY_SWITCH, DISABLE_REQUIRE) if name in finding.remedy.env]
