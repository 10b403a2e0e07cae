"""The one command that would tell more about a failure in a log."""

from doctor.analysis.logs.context import MatchContext
from doctor.data.stages import FailureStage
from doctor.remedies.actions import Argv, Remedy, Run, RunDoctor, SetFlag

_REHEARSED = ("arguments", "configuration", "tokenizer", "weights", "adapter")


def next_step(ctx: MatchContext, stage: FailureStage | None, advice: str) -> Remedy:
    """End the advice with the command that suits the stage."""
    launch = _launch(ctx)
    if stage == "install":
        summary = f"{advice}. On that machine, this shows a locked install that suits it"
        return Remedy(summary, [Run(("vllm-doctor", "fix", "--dry-run"))])
    if launch and stage in (*_REHEARSED, None):
        return Remedy(advice, [RunDoctor("preflight --deep", launch)])
    if ctx.within("_dynamo/", "_inductor/", "vllm/compilation/"):
        advice += ". It was raised under torch.compile, so try the launch without that"
        return Remedy(advice, [SetFlag("--enforce-eager")])
    if stage in _REHEARSED:
        how = "put vllm-doctor preflight --deep -- before its command"
        return Remedy(f"{advice}. To rehearse the launch, {how}")
    return Remedy(advice, [RunDoctor("check --deep")])


def _launch(ctx: MatchContext) -> Argv:
    """As the log gives it, or else from the few settings that are kept of a list of them all."""
    words, settings = ctx.run.arguments, dict(ctx.run.settings)
    if not words and (model := settings.pop("model", None)):
        pairs = ((f"--{name.replace('_', '-')}", value) for name, value in settings.items())
        given = (pair[: 1 if pair[1] == "True" else 2] for pair in pairs if pair[1] != "False")
        words = (model, *(word for pair in given for word in pair))
    return ("vllm", "serve", *words) if words else ()
