"""What can be said of a failure that no signature knows."""

import re
from collections.abc import Collection

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.analysis.logs.exits import CRASH_SIGNALS, STOP_SIGNALS, Ending, ending_in
from doctor.analysis.logs.installers import installer_of
from doctor.causes.other import log_incomplete
from doctor.data.crashes import ABORTS, GPU_FAULTS, OTHER_GPU_ERRORS
from doctor.data.log_lines import STOP_REQUESTS, WRAPPERS, Wrapper

_RAISED = re.compile(
    r"\b[A-Z]\w*(?:Error|Exception)(?:: |\()|^(?:\S+:? )?(?:fatal )?[Ee]rror: "
    r"|^[\w.]+(?:\.errors?\.|\.exc(?:eptions)?\.|Error_)[A-Z]\w+(?:: |$)"
    r"|\[Errno \d+\] |^(?:Value error|Assertion failed), |caught collective operation timeout"
)
_TEARING_DOWN = ("shutdown", "cleanup", "__del__", "destroy")

# A program that runs vLLM as a child, and says no more than that it failed.
_CHILD_FAILED = re.compile(
    r"(?i)vllm(?:[ _-]?(?:server|(?:sub)?process|engine|service)(?: \w+)?)? "
    r"(?:failed to (?:load|start)|(?:has )?(?:exited|died|terminated)|did not (?:start|become))"
    r"[^:]*$"
)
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
    wrappers = cut_off | found
    for ctx in log:
        ending = ending_in(ctx.entry.text)
        if ending and ending.signal in CRASH_SIGNALS:
            wrappers.pop(ctx.index, None)
        elif ctx.index not in found and _only_exited(ctx, ending):
            wrappers[ctx.index] = log_incomplete.EXITED
    return wrappers


def _only_exited(ctx: MatchContext, ending: Ending | None) -> bool:
    if ctx.entry.level in ("info", "warning"):
        return False
    if ending and ctx.entry.exception is None:
        # That is how a server is stopped.
        return not (ending.signal in STOP_SIGNALS and ctx.run.finished_starting)
    return bool(_CHILD_FAILED.search(ctx.entry.text, 0, 300))


def _has_crash_signal(ctx: MatchContext) -> bool:
    ending = ending_in(ctx.entry.text)
    return bool(ending and ending.signal in CRASH_SIGNALS)


def _is_a_crash(ctx: MatchContext) -> bool:
    return _has_crash_signal(ctx) or ctx.says(*ABORTS, *GPU_FAULTS, *OTHER_GPU_ERRORS)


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
    return sorted(failures, key=lambda ctx: (ctx.within(*_IN_A_REQUEST), _tells_little(ctx)))


def _tells_little(ctx: MatchContext) -> bool:
    """A launcher's report of a signal comes after the error, whether or not it is raised."""
    if _has_crash_signal(ctx):
        return ctx.entry.exception is not None or not ctx.says("Fatal Python", "Segfault enc")
    return ctx.entry.exception is None and not _is_a_crash(ctx)


def _is_failure(ctx: MatchContext) -> bool:
    entry = ctx.entry
    if entry.ignored or entry.outlived or entry.level == "warning":
        return False
    if entry.exception:
        # A notebook repeats the class alone above its traceback.
        return bool(entry.frames) or entry.text != entry.exception
    if entry.level == "info":
        return False
    by_words = _is_a_crash(ctx) or installer_of(ctx) or _RAISED.search(entry.text)
    return bool(by_words) or _heads_a_cut_traceback(ctx)


def _heads_a_cut_traceback(ctx: MatchContext) -> bool:
    """vLLM logs an exception's message before its traceback, whose end a paste may lack."""
    following = ctx.run.entries[ctx.index + 1 : ctx.index + 2]
    is_logged = ctx.entry.level == "error" or ctx.index == 0
    return is_logged and any(e.exception == "" and e.level == "error" for e in following)
