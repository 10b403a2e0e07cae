"""One list of findings from a pasted text: those of its runs, and those of the facts it reports."""

from collections.abc import Iterator

from msgspec.structs import replace

from doctor.analysis.logs.context import RunText
from doctor.causes.driver import no_gpu_visible
from doctor.causes.other import log_incomplete, unrecognized_error
from doctor.causes.packages import caller_vllm_mismatch
from doctor.engine.logs.paste import adjust_for_paste
from doctor.engine.logs.ranking import mark_resolved, one_of_each, rank_run
from doctor.findings import Finding, Severity
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.log import NO_OUTCOME, Log, LogRun
from doctor.snapshot.model import Snapshot

_NO_CAUSE = (unrecognized_error.cause.id, log_incomplete.cause.id)


def merge_with_log(snapshot: Snapshot, log: Log, from_facts: list[Finding]) -> list[Finding]:
    """Add the log's findings to the rules'. What the log shows comes before what facts predict."""
    logged = one_of_each(sorted(_of_runs(snapshot, log.runs), key=_weight))
    if sum(finding.severity is Severity.ERROR for finding in logged) > 1:
        logged = [finding for finding in logged if finding.id != log_incomplete.cause.id]
    predicted = adjust_for_paste(snapshot, log, from_facts) if snapshot.is_pasted else from_facts
    # Each of these is about one package, which need not be the one in the log.
    alike = [finding for finding in predicted if finding.id != caller_vllm_mismatch.cause.id]
    shown = [_with_predictions(finding, alike, exact=not snapshot.is_pasted) for finding in logged]
    others = [f for f in predicted if f not in alike or all(f.id != seen.id for seen in logged)]
    # A report is often made where the server does not run, such as on a login node.
    last = [finding for finding in others if finding.id == no_gpu_visible.cause.id]
    return [
        *(finding for finding in shown if finding.id not in _NO_CAUSE),
        *(finding for finding in others if finding not in last),
        *(finding for finding in shown if finding.id in _NO_CAUSE),
        *last,
    ]


def require_whole_log(log: Log, findings: list[Finding]) -> None:
    """Raise `NotKnown` where finding no error in the text would prove nothing."""
    if not log.holds and not findings:
        raise NotKnown("the text holds no log, traceback or report that is known")
    if any(finding.severity is Severity.ERROR for finding in findings):
        return
    if log.passed_over:
        raise NotKnown("the log is too varied to follow all of it; pass only the part in question")
    # A report alone has no start to finish.
    has_a_start = log.holds == ("log",) or any(run.stage for run in log.runs)
    if has_a_start and not any(run.finished_starting for run in log.runs):
        raise NotKnown(NO_OUTCOME)


def _of_runs(snapshot: Snapshot, runs: tuple[LogRun, ...]) -> Iterator[Finding]:
    """The findings of each start, newest first. A failure counts until a later start comes up,
    or fails for a known reason.
    """
    settled = came_up = False
    for run in reversed(runs):
        if not run.superseded:
            settled = came_up = False
        elif settled and not came_up:
            continue
        findings = rank_run(RunText(run, snapshot))
        errors = [finding for finding in findings if finding.severity is Severity.ERROR]
        if came_up:
            yield from (
                mark_resolved(error, "Only an earlier start failed") for error in errors[:1]
            )
            continue
        yield from findings
        came_up = run.stage == "serving" and not errors
        settled = came_up or any(error.id != log_incomplete.cause.id for error in errors)


def _weight(finding: Finding) -> tuple[int, int]:
    return finding.severity.rank, _NO_CAUSE.index(finding.id) if finding.id in _NO_CAUSE else -1


def _with_predictions(finding: Finding, predicted: list[Finding], *, exact: bool) -> Finding:
    """With `exact`, the rules have read the files, and their remedy is the better one."""
    same = [other for other in predicted if other.id == finding.id]
    if exact and same:
        finding = replace(finding, remedy=same[0].remedy)
    for other in same:
        severity = min(finding.severity, other.severity, key=lambda s: s.rank)
        evidence = (*finding.evidence, other.title, *other.evidence)
        finding = replace(finding, severity=severity, evidence=evidence)
    return finding
