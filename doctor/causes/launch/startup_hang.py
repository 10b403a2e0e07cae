"""A start, an import or a first call to a GPU did not end in time.

A log that only ends while vLLM waits gets a note, since it may have been copied too soon.

Seen as: a launch that stops with no error, `Timed out waiting for engine`
Remedy: look at where it stopped. On a slow file system, allow more with `--timeout`.
Source: the step's own stack and last output.
"""

from collections.abc import Iterator
from itertools import chain

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.analysis.rehearsal import failed_stage
from doctor.analysis.trials import unexplained_trials
from doctor.causes.other import unrecognized_error
from doctor.findings import Cause, Finding, Match, Priority, Role, Severity
from doctor.remedies.actions import Remedy, SetEnv
from doctor.snapshot.model import Snapshot

cause = Cause("startup-hang", __doc__, order=490, priority=Priority.DISTRIBUTED)

_STILL_WAITING = (
    "vLLM is using nccl",
    "core engine proc(s) to",
    "No available shared memory broadcast block",
    "No available block found in",
)
_WAITING = Remedy(
    "See where each worker stands with py-spy dump. With several GPUs, try NCCL_P2P_DISABLE=1 and "
    "--disable-custom-all-reduce; with several nodes, set NCCL_SOCKET_IFNAME. If loading or "
    "compiling is only slow, raise VLLM_ENGINE_READY_TIMEOUT_S",
    [SetEnv("NCCL_DEBUG", "INFO"), SetEnv("VLLM_LOGGING_LEVEL", "DEBUG")],
)
_MANY_REPEATS = 5


@cause.rule("deep")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    remedy = "Look at where it stopped. If the disk is only slow, allow more with --timeout"
    # The generator is last, since it raises if the steps were not run.
    for trial in chain([failed_stage(snapshot)], unexplained_trials(snapshot)):
        if trial and trial.outcome == "hung":
            yield unrecognized_error.trial_finding(snapshot, trial, remedy)


@cause.signature(
    "TimeoutError",
    "Timed out waiting for engine",
    "Timed out waiting for new engine",
    "Did not receive response from front-end",
    "Watchdog caught collective operation timeout",
    example="TimeoutError: Timed out waiting for engine core processes to start.",
    role=Role.SECONDARY,
)
def _timed_out(ctx: MatchContext) -> Match | None:
    # NCCL numbers its operations, and a start makes only a few.
    under_way = ctx.entry.stage == "serving" or (ctx.number(r"SeqNum=(\d+)") or 0) > 100
    at_a_start = ctx.says("waiting for engine", "waiting for new engine", "front-end")
    if not at_a_start and (under_way or not ctx.log.has("Watchdog", *_STILL_WAITING[1:])):
        return None
    return Match("The start made no progress until its time ran out", _WAITING)


def find_unfinished_wait(log: RunText) -> list[Finding]:
    """Look for a log that ends in waiting, which is a hang unless it was copied too soon."""
    last = max(log.where(*_STILL_WAITING), key=lambda ctx: ctx.index, default=None)
    if last is None or log.run.stage == "serving" or last.entry.stage != log.run.stage:
        return []
    if last.says(_STILL_WAITING[0]) and log.has("message queue communication", "is assigned as"):
        later = log.run.entries[last.index + 1 :]
        if any("queue" in entry.text or "assigned as" in entry.text for entry in later):
            return []
    repeated = not last.says(_STILL_WAITING[0]) and last.entry.count >= _MANY_REPEATS
    title = "The log ends while vLLM waits for its workers. If nothing followed, the start hangs"
    severity = Severity.WARNING if repeated else Severity.INFO
    return [cause.label(Finding(severity, title, (last.quote,), _WAITING))]
