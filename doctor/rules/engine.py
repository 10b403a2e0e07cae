"""Run the rules, fold each consequence under its cause, and order the result."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from doctor.rules.catalog import RULES
from doctor.rules.finding import Finding, NotChecked, Report
from doctor.rules.rule import Rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot


def diagnose(
    snapshot: Snapshot, ignore: Collection[str] = (), rules: Sequence[Rule] = RULES
) -> Report:
    """What follows from an ignored finding is still reported, on its own."""
    findings, not_checked, failures = [], [], []
    for rule in rules:
        if rule.id in ignore or (rule.deep and not snapshot.deep):
            continue
        try:
            for finding in rule.judge(snapshot):
                findings.append(replace(finding, id=rule.id))
        except NotKnown as gap:
            not_checked.append(NotChecked(rule.id, gap.reason))
            failures += [gap.reason] * gap.failed
        except Exception as error:
            reason = f"the rule itself failed, which is a bug in vllm-doctor: {error!r}"
            not_checked.append(NotChecked(rule.id, reason))
            failures.append(reason)
    folded = [replace(finding, caused_by=_root_cause(finding, findings)) for finding in findings]
    folded.sort(key=lambda finding: (finding.caused_by is not None, finding.severity.rank))
    return Report(tuple(folded), tuple(not_checked), tuple(dict.fromkeys(failures)))


def _root_cause(finding: Finding, findings: list[Finding]) -> str | None:
    path = [finding]
    while cause := _direct_cause(path[-1], findings):
        if cause in path:
            # Each explains the other, so neither is hidden.
            return None if cause is finding else cause.id
        path.append(cause)
    return path[-1].id if len(path) > 1 else None


def _direct_cause(finding: Finding, findings: list[Finding]) -> Finding | None:
    """An error is never folded under a warning, where it would be overlooked."""
    causes = (
        other
        for wanted in finding.follows
        for other in findings
        if other.id == wanted and other.severity.rank <= finding.severity.rank
    )
    return next(causes, None)
