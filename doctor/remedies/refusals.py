"""Remedies for one of vLLM's own refusals, from the condition that guards it."""

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.options import states_a_limit
from doctor.analysis.logs.refusals import Refusal
from doctor.data.release_index.launch import contents, having
from doctor.data.release_index.refusals import Test
from doctor.remedies.actions import Action, InstallVllm, Remedy, RemoveArgument, SetEnv, SetFlag
from doctor.remedies.attention import ATTENTION_FLAG, ATTENTION_VARIABLE

# The one runs other people's code, and the others size the launch.
_NEVER_CHANGED = ("--trust-remote-code", "--tensor-parallel-size", "--pipeline-parallel-size")


def change_options(ctx: MatchContext, refusal: Refusal, options: dict[str, Test]) -> Remedy:
    """Make the condition false. The edit is spelt out only where there is one sure way."""
    ways = [_way(_as_spelt(option, refusal.version), test) for option, test in options.items()]
    is_quoted = not refusal.site.options and all(option in ctx.text for option in options)
    summary = "do as the error says" if is_quoted else ", or ".join(ways)
    summary = summary[0].upper() + summary[1:]
    if later := release_that_allows(ctx, refusal):
        summary += f". To keep the launch as it is, try vLLM {later} or newer"
    tested = set(options.values())
    # Turning on what is required keeps what was asked for.
    wanted = "off" if "off" in tested else "on"
    edits = (_edit(ctx, refusal.version, o, test) for o, test in options.items() if test == wanted)
    is_sure = "value" not in tested and len(options) <= 2
    return Remedy(summary, [edit for edit in edits if edit and is_sure][:1])


def release_that_allows(ctx: MatchContext, refusal: Refusal) -> str | None:
    """The first release without a limit of the kind that later releases lift."""
    if not (refusal.gone_in and states_a_limit(ctx.entry.text)):
        return None
    # A check also goes when its feature does.
    kept = {**contents("spellings", refusal.gone_in), **contents("variables", refusal.gone_in)}
    needed = (option for option, test in refusal.site.options.items() if test == "on")
    return refusal.gone_in if all(o in kept or o == "VLLM_USE_V1" for o in needed) else None


def or_a_later_release(ctx: MatchContext, refusal: Refusal | None, advice: str) -> Remedy:
    """Add to the advice the release that has lifted the limit, if there is one."""
    if not (later := refusal and release_that_allows(ctx, refusal)):
        return Remedy(advice)
    summary = f"{advice}, or try vLLM {later} or newer, which no longer has this check"
    return Remedy(summary, [InstallVllm(f">={later}")])


def _as_spelt(option: str, version: str) -> str:
    is_a_variable = option == ATTENTION_FLAG and version not in having("spellings", option)
    return ATTENTION_VARIABLE if is_a_variable else option


def _way(option: str, test: Test) -> str:
    if option.endswith("parallel-size") and test != "value":
        return (
            f"{'set' if test == 'on' else 'raise'} {option} {'to' if test == 'on' else 'above'} 1"
        )
    if option in (ATTENTION_FLAG, ATTENTION_VARIABLE):
        return f"leave {option} out so that vLLM chooses, or name another backend in it"
    is_flag = option.startswith("-")
    verbs = {"on": "do without", "off": "give" if is_flag else "set", "value": "change"}
    return f"{verbs[test]} {option}"


def _edit(ctx: MatchContext, version: str, option: str, test: Test) -> Action | None:
    if option in _NEVER_CHANGED:
        return None
    if not option.startswith("-"):
        is_switch = contents("variables", version).get(option, {}).get("parsed_as") == "int"
        return SetEnv(option, "0" if test == "on" else "1") if is_switch else None
    flag = contents("flags", version).get(option, {})
    if test == "off":
        return SetFlag(option) if flag.get("takes") == 0 else None
    given = {word.partition("=")[0].replace("_", "-") for word in ctx.run.arguments}
    # It may be on by default.
    if option not in given and flag.get("negations"):
        return SetFlag(flag["negations"][0])
    return RemoveArgument(option) if option in given or not given else None
