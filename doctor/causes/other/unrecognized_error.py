"""A log, a step of `--deep` or a rehearsal has an error that no signature knows.

The finding shows the innermost error, its stage and whose code raised it. It does not guess at a
cause.

Seen as: any traceback, such as one that ends in `division by zero`
Remedy: none is known. The finding gives the one command that would tell more.
Source: the step's own error and last output.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.owners import owner_of
from doctor.analysis.logs.refusals import refusal_of
from doctor.analysis.logs.stages import stage_of
from doctor.analysis.rehearsal import failed_stage, is_of_the_launch, require_whole
from doctor.analysis.trials import last_output, require_tried, trial_title, unexplained_trials
from doctor.findings import Cause, Clue, Finding, Match, Severity, Tag
from doctor.remedies.actions import Remedy, RunDoctor
from doctor.remedies.next_step import next_step
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import main_extensions
from doctor.snapshot.trials import Trial
from doctor.symptoms.imports import MISSING_IN_TRANSFORMERS

cause = Cause("unrecognized-error", __doc__, order=495)

_STOP_ANY_MODEL = (Tag.BREAKS_IMPORT, Tag.BREAKS_EXTENSION, Tag.INCOMPATIBLE_MACHINE)


@cause.rule("deep")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    for trial in unexplained_trials(snapshot):
        if trial.outcome != "hung":
            advice = "No cause is known for this. Start from the error above"
            yield replace(trial_finding(snapshot, trial, advice), trial=trial)
    if unclear := next((t for t in snapshot.trials.require() if t.inconclusive), None):
        raise NotKnown(": ".join(unclear.detail[:2]), failed=True)
    require_tried(snapshot, "kernel")


@cause.rule("deep", order=494)
def check_rehearsal(snapshot: Snapshot) -> Iterator[Finding]:
    stage = failed_stage(snapshot)
    if stage and stage.outcome != "hung" and not is_of_the_launch(snapshot, stage):
        yield stage_finding(snapshot, stage)
    # What was left out of a launch's rehearsal is listed under checkpoint-mismatch.
    if not snapshot.serving and (rehearsal := snapshot.rehearsal.optional()):
        require_whole(rehearsal)


@cause.rule("launch")
def check_rehearsed_launch(snapshot: Snapshot) -> Iterator[Finding]:
    stage, rehearsal = failed_stage(snapshot), snapshot.rehearsal.value
    has_own_rule = (rehearsal and rehearsal.mismatch) or (stage and stage.outcome == "hung")
    if stage and is_of_the_launch(snapshot, stage) and not has_own_rule:
        yield stage_finding(snapshot, stage)


@cause.symptom(
    MISSING_IN_TRANSFORMERS,
    "unclear",
    example="ImportError: cannot import name 'zebra' from 'transformers.utils'",
)
def _other_transformers(ctx: MatchContext, clue: Clue[str]) -> Match:
    return Match(
        f"transformers has no {clue.name}, and the text does not tell if it is too old or too new",
        Remedy("Install the transformers that this vLLM was released with", [RunDoctor("fix")]),
    )


def trial_finding(snapshot: Snapshot, trial: Trial, remedy: str) -> Finding:
    """Describe a failed step of `--deep`, with no guess at its cause."""
    required = main_extensions(snapshot.vllm.value)
    optional = trial.kind == "extension" and trial.module not in required
    return Finding(
        Severity.error_if(not optional and trial.kind != "operators"),
        trial_title(trial),
        (*trial.detail, *last_output(trial)),
        Remedy(remedy),
        follows=(Tag.BREAKS_CUDA,) if trial.gpus else (Tag.BREAKS_IMPORT,),
        subject=f"{trial.name}: {trial.reason}",
    )


def stage_finding(snapshot: Snapshot, stage: Trial) -> Finding:
    """Describe the stage at which a rehearsal failed, with no guess at its cause."""
    of_the_launch = is_of_the_launch(snapshot, stage)
    advice = "No cause is known for this. Start from the error above"
    if not of_the_launch:
        advice += ". vllm-doctor fix searches for a package that is to blame"
    # With a model's template broken, the server starts all the same, and completions work.
    severity = Severity.error_if(stage.subject != "chat" or not of_the_launch)
    return Finding(
        severity,
        trial_title(stage),
        (*stage.detail, *last_output(stage)),
        Remedy(advice),
        follows=(Tag.STOPS_LOADING,) * of_the_launch + _STOP_ANY_MODEL,
        subject=f"{stage.name}: {stage.reason}",
        trial=stage,
    )


def unknown_failure(ctx: MatchContext) -> Finding:
    """Describe the error that stopped a run, and of which nothing tells the cause."""
    outer = [f"It led to {o.quote[0].lower()}{o.quote[1:]}" for o in ctx.chain[1:]]
    title = f"No cause is known for the {ctx.entry.exception or 'error'} on line {ctx.entry.line}"
    stage, refusal = stage_of(ctx), refusal_of(ctx)
    evidence = (ctx.quote, *ctx.place, *(refusal.evidence if refusal else ()), *outer[-1:])
    advice = "Start from this error, which is the innermost"
    if refusal and refusal.gone_in:
        advice += f". vLLM {refusal.gone_in} may get further"
    remedy = next_step(ctx, stage, advice)
    finding = Finding(Severity.ERROR, title, evidence, remedy, stage=stage, owner=owner_of(ctx))
    return cause.label(finding)


def logged_error(ctx: MatchContext) -> Finding:
    """Describe a line that was logged as an error, with no sign that anything stopped."""
    title = f"No cause is known for the error that line {ctx.entry.line} reports"
    remedy = Remedy("If vLLM stopped, paste the log up to its end")
    return cause.label(Finding(Severity.WARNING, title, (ctx.quote, *ctx.place), remedy))
