"""The text holds only the errors that pass a failure on, not the failure.

Seen as: `Engine core initialization failed`, `failed to be inspected`, `EngineDeadError`
Remedy: paste the lines that the finding names.
Source: `doctor/data/log_lines.py`.
"""

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.data.log_lines import Wrapper
from doctor.findings import Cause, Finding, Severity
from doctor.remedies.actions import Remedy

cause = Cause("log-incomplete", __doc__, order=500)

CUT_OFF = Wrapper("the traceback up to its last line, which names the error", (), fatal=False)


def only_wrappers(log: RunText, wrappers: dict[int, Wrapper]) -> Finding:
    """Describe a run whose only errors, given by the index of their entries, pass another on."""
    quotes = tuple(MatchContext(log, index).quote for index in sorted(wrappers)[:4])
    telling = (wrappers[index] for index in sorted(wrappers) if wrappers[index] is not CUT_OFF)
    title = "The text shows that vLLM failed, and the error itself is not in it"
    remedy = Remedy(
        f"Paste {next(telling, CUT_OFF).look_for}. "
        "To keep all of the log, end the launch command with 2>&1 | tee vllm.log"
    )
    return cause.label(Finding(Severity.ERROR, title, quotes, remedy))
