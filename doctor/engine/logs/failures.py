"""What can be said of a failure that no signature knows."""

import re
from collections.abc import Collection

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.causes.other import log_incomplete
from doctor.data.log_lines import CRASHES, STOP_REQUESTS, WRAPPERS, Wrapper

_RAISED = (
    r"\b[A-Z]\w*(?:Error|Exception)(?:: |\()|^(?:\S+: )?(?:fatal )?[Ee]rror: "
    r"|^[\w.]+(?:\.errors?\.|\.exceptions\.|Error_)[A-Z]\w+(?:: |$)"
    r"|\[Errno \d+\] |^(?:Value error|Assertion failed), "
)
_TEARING_DOWN = ("shutdown", "cleanup", "__del__", "destroy")

_IN_A_REQUEST = ("create_chat_completion", "create_completion", "run_asgi", "/serving")


def wrappers_in(log: RunText) -> dict[int, Wrapper]:
    """The entries that only pass a failure on, by index."""
    found = {
        ctx.index: wrapper
        for wrapper in WRAPPERS
        for ctx in log.where(*wrapper.cues)
        if ctx.entry.level != "info" or ctx.entry.exception
    }
    cut_off = {ctx.index: log_incomplete.CUT_OFF for ctx in log if ctx.entry.exception == ""}
    return cut_off | found


def teardown_in(log: RunText, wrappers: Collection[int]) -> set[int]:
    """The entries that only follow from a request to stop, if that came before any failure."""
    # A script that is done takes its engine with it, which the client reports.
    raised = any(log.run.entries[index].exception is not None for index in wrappers)
    requests = (*STOP_REQUESTS, *(() if raised else ("Processed prompts: 100%",)))
    asked = min((ctx.index for ctx in log.where(*requests)), default=None)
    if asked is None or any(index < asked for index in wrappers):
        return set()
    later = (ctx for ctx in log if ctx.index >= asked)
    return {ctx.index for ctx in later if ctx.index in wrappers or ctx.within(*_TEARING_DOWN)}


def unknown_failures(log: RunText, explained: Collection[int]) -> list[MatchContext]:
    """The errors that nothing explains: what stopped the engine, then what failed a request."""
    failures = [ctx for ctx in log if ctx.index not in explained and _is_failure(ctx)]
    return sorted(failures, key=lambda s: (s.within(*_IN_A_REQUEST), s.entry.exception is None))


def _is_failure(ctx: MatchContext) -> bool:
    entry = ctx.entry
    if entry.ignored or entry.outlived or entry.level == "warning":
        return False
    if entry.exception:
        # A notebook repeats the class alone above its traceback.
        return bool(entry.frames) or entry.text != entry.exception
    return entry.level != "info" and bool(ctx.says(*CRASHES) or re.search(_RAISED, entry.text))
