"""Run the rules, fold each consequence under its cause, and order the result."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from doctor.engine.catalog import CHECK_RULES
from doctor.findings import Diagnosis, Finding, NotChecked
from doctor.rules.rule import Rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.log import Log
from doctor.snapshot.model import Snapshot


def diagnose(
    snapshot: Snapshot, ignore: Collection[str] = (), rules: Sequence[Rule] = CHECK_RULES
) -> Diagnosis:
    """What follows from an ignored finding is still reported, on its own."""
    findings: list[Finding] = []
    not_checked, failures = [], []
    for rule in rules:
        if rule.id in ignore or (rule.deep and not snapshot.deep):
            continue
        try:
            for finding in rule.judge(snapshot):
                findings.append(replace(finding, id=finding.id or rule.id))
        except NotKnown as gap:
            not_checked.append(NotChecked(rule.id, gap.reason))
            failures += [gap.reason] * gap.failed
        except Exception as error:
            not_checked.append(NotChecked(rule.id, _own_bug(error)))
            failures.append(_own_bug(error))
    if snapshot.log:
        findings, gaps = _with_the_log(snapshot, snapshot.log, findings)
        not_checked = [gap for gap in not_checked if all(f.id != gap.id for f in findings)]
        not_checked += [NotChecked("unrecognized-error", gap) for gap in gaps]
        failures += gaps
    findings = [finding for finding in findings if finding.id not in ignore]
    folded = [replace(finding, caused_by=_root_cause(finding, findings)) for finding in findings]
    folded.sort(key=lambda finding: (finding.caused_by is not None, finding.severity.rank))
    return Diagnosis(tuple(folded), tuple(not_checked), tuple(dict.fromkeys(failures)))


def _with_the_log(
    snapshot: Snapshot, log: Log, findings: list[Finding]
) -> tuple[list[Finding], list[str]]:
    from doctor.engine.logs.combine import gaps_of, with_the_log

    try:
        findings = with_the_log(snapshot, log, findings)
    except Exception as error:
        return findings, [_own_bug(error)]
    return findings, list(gaps_of(log, findings))


def _own_bug(error: Exception) -> str:
    return f"the rule itself failed, which is a bug in vllm-doctor: {error!r}"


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
        if other.id == wanted and other is not finding
        if other.severity.rank <= finding.severity.rank
    )
    return next(causes, None)
