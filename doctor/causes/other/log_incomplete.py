"""The text holds only the errors that pass a failure on, not the failure.

Seen as: `Engine core initialization failed`, `failed to be inspected`, `EngineDeadError`
Remedy: paste the lines that the finding names.
Source: `doctor/data/log_lines.py`.
"""

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.analysis.logs.exits import STOP_SIGNALS, ending_in
from doctor.analysis.logs.stages import stage_of, stage_reached
from doctor.data.log_lines import Wrapper
from doctor.findings import Cause, Finding, Severity
from doctor.remedies.actions import Remedy

cause = Cause("log-incomplete", __doc__, order=500)

CUT_OFF = Wrapper("the traceback up to its last line, which names the error", (), fatal=False)
EXITED = Wrapper(
    "the output of that process before it exited, with its standard error", (), fatal=False
)


def only_wrappers(log: RunText, wrappers: dict[int, Wrapper]) -> Finding:
    """Describe a run whose only errors, given by the index of their entries, pass another on."""
    quotes = tuple(MatchContext(log, index).quote for index in sorted(wrappers)[:4])
    telling = (wrappers[index] for index in sorted(wrappers) if wrappers[index] is not CUT_OFF)
    title = "The text shows that vLLM failed, and the error itself is not in it"
    advice = f"Paste {next(telling, CUT_OFF).look_for}. "
    if log.has("died unexpectedly", "exited unexpectedly"):
        advice += "If there are none, a signal ended that process, and dmesg may tell which. "
    remedy = Remedy(
        f"{advice}To keep all of the log, end the launch command with 2>&1 | tee vllm.log"
    )
    first = MatchContext(log, min(wrappers))
    endings = (ending_in(log.run.entries[index].text) for index in sorted(wrappers))
    if stopped := next((e.signal for e in endings if e and e.signal in STOP_SIGNALS), None):
        title = f"Something stopped vLLM with {stopped}, and the text does not show what or why"
        remedy = Remedy(
            "Look at what started it: a liveness probe, a job's time limit, or a terminal that was "
            "closed. In Kubernetes, kubectl describe pod tells"
        )
    # The frames of a wrapper are those of the process that waited.
    stage = stage_of(first) if first.entry.exception == "" else stage_reached(first)
    return cause.label(Finding(Severity.ERROR, title, quotes, remedy, stage=stage))
