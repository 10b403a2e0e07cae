"""Arguments that vLLM rejects. The wording is that of argparse, pydantic and vLLM."""

from __future__ import annotations

import re

from doctor.analysis.json_values import as_json
from doctor.analysis.logs.context import MatchContext
from doctor.data.flags import REMOVED_FLAGS, SAMPLING_PARAMETERS
from doctor.findings import Remedy
from doctor.rules.logs.signature import Cause, Role, Signatures

signatures = Signatures()

_FLAG = r"(?<![\w-])(--[A-Za-z][\w.-]{0,60})"
_MOST_NAMED = 6
_CHECK_ARGUMENTS = ("vllm/config", "engine/arg_utils.py", "cli_args.py", "cli/serve.py")
_LOOK_IT_UP = "vllm serve --help lists what this release takes"
_AS_IT_SAYS = Remedy(f"Do as the error says. {_LOOK_IT_UP}")


@signatures.add("flag-unknown", "unrecognized arguments:", "error: ambiguous option")
def unknown_flag(seen: MatchContext) -> Cause:
    rest = re.split(r"arguments:|option:", seen.entry.text, maxsplit=1)[-1]
    if flags := re.findall(_FLAG, rest.partition("could match")[0]):
        return _unknown(seen, flags)
    return Cause(
        "The command has words that belong to no flag",
        Remedy(
            "Look for a space after a backslash, a value with spaces and no quotes, or a dash that "
            "an editor changed. The official image runs the server itself, so give it only flags"
        ),
    )


@signatures.add("flag-unknown", "got an unexpected keyword argument")
def unknown_keyword(seen: MatchContext) -> Cause | None:
    name = seen.find(r"keyword argument '(\w+)")
    # Before 3.10, Python does not say whose __init__ it is.
    called = seen.within("EngineArgs(", innermost=1) or seen.log.has("EngineArgs(")
    to_the_engine = seen.says("EngineArgs") or (called and seen.says(": __init__() got"))
    return _unknown(seen, [name]) if name and to_the_engine else None


def _unknown(seen: MatchContext, names: list[str]) -> Cause:
    names = list(dict.fromkeys(names))[:_MOST_NAMED]
    advice = []
    for name in names:
        flag = "--" + name.lstrip("-").replace("_", "-")
        if flag in REMOVED_FLAGS:
            advice.append(f"Newer releases have dropped {name}: {REMOVED_FLAGS[flag]}")
        elif flag in SAMPLING_PARAMETERS:
            advice.append(f"Give {name} with each request, or in --override-generation-config")
    general = "Correct or leave out what it does not know, or use the release that the command was "
    general += f"written for. A cached latest image may be old. {_LOOK_IT_UP}"
    return Cause(
        f"{seen.this_vllm} does not know {', '.join(names)}", Remedy(". ".join([*advice, general]))
    )


@signatures.add("flag-invalid", "error: argument", "ArgumentError: argument", "ArgumentTypeError")
def invalid_value(seen: MatchContext) -> Cause:
    flag = seen.find(_FLAG)
    if seen.has("loads", "JSON", "nullable_kvs"):
        given = seen.find(r"(?:loads value: |Value )(.{1,2000}?)(?: cannot be converted|$)")
        value = as_json(given or "")
        return Cause(
            f"{flag or 'A flag'} takes JSON, and its value is not",
            Remedy(
                "Write it with double quotes inside, and single quotes around it for the shell",
                flags=(flag, value) if flag and value else (),
            ),
        )
    if seen.has("invalid choice"):
        return _not_among(seen, flag or "The command")
    return Cause(f"{flag or 'A flag'} has no valid value", Remedy(f"Correct it. {_LOOK_IT_UP}"))


def _not_among(seen: MatchContext, flag: str) -> Cause:
    value = seen.find(r"(?:invalid choice|(?<!-)parser):? '?([\w./-]+)")
    advice = "Choose one of those listed, or use a newer vLLM that has it"
    instead: tuple[str, ...] = ()
    if (flag, value) == ("--reasoning-parser", "qwen3"):
        advice = "The qwen3 parser came with vLLM 0.9.0. Before it, deepseek_r1 reads the same tags"
        instead = (flag, "deepseek_r1")
    title = f"{flag} of {seen.this_vllm} does not take {value or 'this value'}"
    return Cause(title, Remedy(advice, flags=instead))


@signatures.add("flag-invalid", "invalid tool call parser", "invalid reasoning parser", "parser '")
def unknown_parser(seen: MatchContext) -> Cause | None:
    if not seen.says("invalid", "not found"):
        return None
    kind = "reasoning" if seen.says("reasoning") else "tool-call"
    return _not_among(seen, f"--{kind}-parser")


@signatures.add("flag-invalid", "is greater than the derived max_model_len")
def longer_than_the_model(seen: MatchContext) -> Cause:
    most = seen.find(r"derived max_model_len \(\w+=(\d+)")
    return Cause(
        "--max-model-len is more than the model's configuration allows",
        Remedy(
            "Lower it. For a longer context, follow the model's own notes on RoPE scaling",
            flags=("--max-model-len", most) if most else (),
        ),
    )


@signatures.add(
    "flag-invalid",
    *("is smaller than max_model_len", "must be greater than or equal to max_num_seqs"),
    "is larger than max_num_batched_tokens",
)
def batch_is_too_small(seen: MatchContext) -> Cause:
    least = seen.find(r"(?:max_model_len|max_num_seqs|per_mm_item) \((\d+)\)")
    return Cause(
        "--max-num-batched-tokens is too small for the other settings",
        Remedy("Raise it", flags=("--max-num-batched-tokens", least) if least else ()),
    )


@signatures.add(
    "flag-deprecated", "deprecated", "option will be removed", "Please remove --", role=Role.NOTICE
)
def deprecated(seen: MatchContext) -> Cause | None:
    found = re.search(r"argument '([\w-]+)' is dep", seen.entry.text)
    flag = f"--{found[1].lstrip('-').replace('_', '-')}" if found else None
    flag = flag or next(iter(re.findall(_FLAG, seen.entry.text)), None)
    if not (
        flag
        and seen.says("is deprecated", "been deprecated", "will be removed", "Please remove --")
    ):
        return None
    advice = REMOVED_FLAGS.get(flag, "do as the message says, before a later release rejects it")
    role = Role.FAILURE if seen.entry.exception else None
    return Cause(f"{flag} is deprecated", Remedy(advice[0].upper() + advice[1:]), role=role)


@signatures.add(
    "flag-invalid",
    *("requires --", "the following arguments are required", "provide the model as a positional"),
    *("GPU memory utilization must be", "appears path-like", "Block size must be a multiple of"),
    *("is greater than max_lora_rank", "Pipeline parallelism is not supported for"),
    *("parser could not locate", "is not valid for this configuration", "validation error for"),
    *("validation errors for", "Invalid attention backend"),
    role=Role.BROAD,
)
def rejected(seen: MatchContext) -> Cause | None:
    if seen.says("validation error"):
        # pydantic wraps every error of a configuration, and checks the server's requests too.
        of_a_field = seen.has("Input should be", "Unexpected keyword argument", "Invalid JSON")
        if not (of_a_field and seen.find(r"errors? for (?!Vllm)(\w+Config)\b")):
            return None
    field = seen.find(r"for \w+Config ([a-z][a-z_]+) Input")
    what = f"--{field.replace('_', '-')}" if field else "the launch's arguments"
    rest = seen.text.removeprefix(seen.entry.text).strip()[:300] if field else ""
    return Cause(f"{seen.this_vllm} rejects {what}", _AS_IT_SAYS, (rest,) * bool(rest))


@signatures.add(
    "flag-invalid",
    *("ValueError", "TypeError", "NotImplementedError", "Value error,"),
    role=Role.BROAD,
)
def at_odds_with_the_others(seen: MatchContext) -> Cause | None:
    """vLLM checks hundreds of combinations. Its message names the flags, and says what to do."""
    flags = list(dict.fromkeys(flag.rstrip(".") for flag in re.findall(_FLAG, seen.entry.text)))
    from_pydantic = not seen.entry.frames and seen.says("Value error,")
    if not (flags and (from_pydantic or seen.within(*_CHECK_ARGUMENTS, innermost=3))):
        return None
    named = ", ".join(flags[:_MOST_NAMED])
    return Cause(f"{seen.this_vllm} rejects the launch's arguments, and names {named}", _AS_IT_SAYS)
