"""The signatures, tried on what a step of `--deep` raised and printed."""

from __future__ import annotations

from msgspec.structs import replace

from doctor.analysis.logs.context import RunText
from doctor.engine.logs.matching import harmless_in, hits_in
from doctor.findings import Finding, Severity
from doctor.rules.logs.remedies import already_there
from doctor.rules.logs.signature import Role
from doctor.snapshot.log import Entry, Frame, Run
from doctor.snapshot.model import Snapshot
from doctor.snapshot.trials import Trial


def cause_of(snapshot: Snapshot, trial: Trial) -> Finding | None:
    places = [line.removeprefix("at ") for line in trial.detail if line.startswith("at /")]
    frames = tuple(Frame(place.rpartition(":")[0]) for place in places)
    said = " ".join(line for line in trial.detail if not line.startswith("at /"))
    exception = said.partition(":")[0] if trial.outcome == "raised" else None
    # What it printed before may have been got over, so that counts as a warning would.
    printed = (Entry(0, line, "warning") for line in trial.output)
    run = Run((*printed, Entry(0, said, "error", exception, frames)))
    log = RunText(run, snapshot)
    for hit in hits_in(log, harmless_in(log)):
        # What is only likely in a log, the rules have already ruled out from the files.
        if hit.role is Role.CERTAIN or (
            hit.role is Role.FAILURE and hit.seen.entry.level == "error"
        ):
            finding = hit.finding(Severity.ERROR)
            return replace(finding, remedy=already_there(finding.remedy))
    return None
