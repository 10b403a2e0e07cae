"""Errors in which vLLM refuses its arguments."""

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.options import (
    CHECK_ARGUMENTS,
    options_named,
    options_refused,
    states_a_limit,
)
from doctor.analysis.logs.refusals import refusal_of
from doctor.analysis.logs.stages import stage_of
from doctor.findings import Match
from doctor.remedies.actions import Remedy
from doctor.remedies.refusals import change_options, or_a_later_release

MOST_FLAGS_NAMED = 6
SEE_HELP = "vllm serve --help lists what this release takes"
AS_IT_SAYS = Remedy(f"Do as the error says. {SEE_HELP}")


def refused_options(ctx: MatchContext) -> Match | None:
    """Describe a statement in the index that tests or names options."""
    if not (refusal := refusal_of(ctx)):
        return None
    checks_arguments = refusal.site.module.startswith(CHECK_ARGUMENTS)
    if not (options := options_refused(ctx, refusal)):
        if not (checks_arguments and states_a_limit(ctx.text)):
            return None
        title = f"{ctx.this_vllm} refuses a setting of the launch, or the model's use with it"
        remedy = or_a_later_release(ctx, refusal, "Do as the error says")
        return Match(title, remedy, refusal.evidence)
    # Around a model's code, an assertion is more often about vLLM's own state than the launch.
    is_internal = refusal.site.exception == "AssertionError" and "value" not in options.values()
    if is_internal and not (checks_arguments or states_a_limit(ctx.entry.text)):
        return None
    named = ", ".join(list(options)[:MOST_FLAGS_NAMED])
    what = "a request" if stage_of(ctx) == "serving" else "the launch"
    title = f"{ctx.this_vllm} refuses {what}, because of {named}"
    return Match(title, change_options(ctx, refusal, options), refusal.evidence)


def named_options(ctx: MatchContext) -> Match | None:
    """For a build whose source is not in the index: its message names the flags."""
    alone = not ctx.entry.frames and (ctx.says("Value error,") or states_a_limit(ctx.entry.text))
    checks = ctx.within(*(f"vllm/{path}" for path in CHECK_ARGUMENTS), innermost=3)
    is_a_refusal = ctx.says("ValueError", "TypeError: Error", "NotImplementedError", "Value error,")
    flags = options_named(ctx.entry.text.partition("[type=")[0])
    if not (flags and is_a_refusal and (alone or checks)):
        return None
    named = ", ".join(flags[:MOST_FLAGS_NAMED])
    return Match(f"{ctx.this_vllm} rejects the launch's arguments, and names {named}", AS_IT_SAYS)
