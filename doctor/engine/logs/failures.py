"""What can be said of a failure that no signature knows."""

from __future__ import annotations

import re
from collections.abc import Collection

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.data.log_lines import CRASHES, STOP_REQUESTS, WRAPPERS, Wrapper
from doctor.findings import Finding, Remedy, Severity

NO_CAUSE = ("unrecognized-error", "log-incomplete")
_RAISED = (
    r"\b[A-Z]\w*(?:Error|Exception)(?:: |\()|^(?:\S+: )?(?:fatal )?[Ee]rror: "
    r"|^[\w.]+(?:\.errors?\.|\.exceptions\.|Error_)[A-Z]\w+(?:: |$)"
    r"|\[Errno \d+\] |^(?:Value error|Assertion failed), "
)
_TEARING_DOWN = ("shutdown", "cleanup", "__del__", "destroy")
_CUT_OFF = Wrapper("the traceback up to its last line, which names the error", (), fatal=False)
_IN_A_REQUEST = ("create_chat_completion", "create_completion", "run_asgi", "/serving")


def wrappers_in(log: RunText) -> dict[int, Wrapper]:
    """The entries that only pass a failure on, by index."""
    found = {
        seen.index: wrapper
        for wrapper in WRAPPERS
        for seen in log.where(*wrapper.cues)
        if seen.entry.level != "info" or seen.entry.exception
    }
    cut_off = {seen.index: _CUT_OFF for seen in log if seen.entry.exception == ""}
    return cut_off | found


def teardown_in(log: RunText, wrappers: Collection[int]) -> set[int]:
    """The entries that only follow from a request to stop, if that came before any failure."""
    # A script that is done takes its engine with it, which the client reports.
    raised = any(log.run.entries[index].exception is not None for index in wrappers)
    requests = (*STOP_REQUESTS, *(() if raised else ("Processed prompts: 100%",)))
    asked = min((seen.index for seen in log.where(*requests)), default=None)
    if asked is None or any(index < asked for index in wrappers):
        return set()
    later = (seen for seen in log if seen.index >= asked)
    return {seen.index for seen in later if seen.index in wrappers or seen.within(*_TEARING_DOWN)}


def unknown_failures(log: RunText, explained: Collection[int]) -> list[MatchContext]:
    """The most telling first: what stopped the engine, then what failed one request."""
    failures = [seen for seen in log if seen.index not in explained and _is_failure(seen)]
    return sorted(failures, key=lambda s: (s.within(*_IN_A_REQUEST), s.entry.exception is None))


def _is_failure(seen: MatchContext) -> bool:
    entry = seen.entry
    if entry.ignored or entry.outlived or entry.level == "warning":
        return False
    if entry.exception:
        # A notebook repeats the class alone above its traceback.
        return bool(entry.frames) or entry.text != entry.exception
    return entry.level != "info" and bool(seen.says(*CRASHES) or re.search(_RAISED, entry.text))


def unrecognized(seen: MatchContext, log: RunText) -> Finding:
    chain = [o for o in log if seen.entry.chain and o.entry.chain == seen.entry.chain]
    outer = [f"It led to {o.quote[0].lower()}{o.quote[1:]}" for o in chain if o.index > seen.index]
    name = seen.entry.exception or "error"
    return Finding(
        Severity.ERROR,
        f"No cause is known for the {name} on line {seen.entry.line}",
        (seen.quote, *seen.place, *outer[-1:]),
        Remedy(
            "Start from this error, which is the innermost. On that machine, "
            "vllm-doctor check looks for faults that a log does not show"
        ),
        id="unrecognized-error",
    )


def incomplete(log: RunText, wrappers: dict[int, Wrapper]) -> Finding:
    quotes = tuple(MatchContext(log, index).quote for index in sorted(wrappers)[:4])
    telling = (wrappers[index] for index in sorted(wrappers) if wrappers[index] is not _CUT_OFF)
    return Finding(
        Severity.ERROR,
        "The text shows that vLLM failed, and the error itself is not in it",
        quotes,
        Remedy(
            f"Paste {next(telling, _CUT_OFF).look_for}. "
            "To keep all of the log, end the launch command with 2>&1 | tee vllm.log"
        ),
        id="log-incomplete",
    )


def complaint(seen: MatchContext) -> Finding:
    """For a line that was logged as an error, with no sign that anything stopped."""
    return Finding(
        Severity.WARNING,
        f"No cause is known for the error that line {seen.entry.line} reports",
        (seen.quote, *seen.place),
        Remedy("If vLLM stopped, paste the log up to its end"),
        id="unrecognized-error",
    )
