"""Name the cause of a failed step of `--deep` by the log signatures."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.engine.logs.inferring import refusals_in
from doctor.engine.logs.matching import Hit, harmless_in, hits_in
from doctor.findings import Finding, Role
from doctor.snapshot.log import Entry, Frame, LogRun
from doctor.snapshot.model import Snapshot
from doctor.snapshot.trials import Trial


def with_known_causes(findings: Iterable[Finding], snapshot: Snapshot) -> Iterator[Finding]:
    """Give each failed step's finding the cause that a signature knows, once for each cause."""
    named = set()
    for finding in findings:
        hit = _hit_in(finding.trial, snapshot) if finding.trial else None
        if hit is None:
            yield finding
        elif hit.cause not in named:
            named.add(hit.cause)
            yield finding if hit.cause.id == finding.id else _recognized(finding, hit)


def _recognized(finding: Finding, hit: Hit) -> Finding:
    return replace(
        hit.finding(finding.severity),
        evidence=(finding.title, *finding.evidence),
        subject=finding.subject,
        # The rule of the same cause has read the files, and knows more.
        follows=(hit.cause, *finding.follows),
        trial=finding.trial,
    )


def _hit_in(trial: Trial, snapshot: Snapshot) -> Hit | None:
    places = [line.removeprefix("at ") for line in trial.detail if line.startswith("at /")]
    frames = trial.frames or tuple(Frame(place.rpartition(":")[0]) for place in places)
    message = " ".join(line for line in trial.detail if not line.startswith("at /"))
    exception = message.partition(":")[0] if trial.outcome == "raised" else None
    # The step may have recovered from what it printed earlier, so that counts as a warning.
    printed = (Entry(0, line, "warning") for line in trial.output)
    log = RunText(LogRun((*printed, Entry(0, message, "error", exception, frames))), snapshot)
    roles = (Role.ERROR, Role.GENERIC) if trial.kind == "rehearsal" else (Role.ERROR,)
    for hit in hits_in(log, harmless_in(log)):
        # What is only likely in a log, the rules have already ruled out from the files.
        if hit.role is Role.FATAL or (hit.role in roles and hit.ctx.entry.level == "error"):
            return hit
    failure = MatchContext(log, len(trial.output))
    return next(refusals_in(failure), None) if trial.kind == "rehearsal" else None
