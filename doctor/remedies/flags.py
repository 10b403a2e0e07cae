"""Remedies that rewrite a flag of the launch."""

import json
from itertools import starmap

from doctor.analysis.json_values import as_json
from doctor.analysis.launch.arguments import Argument, has_flag
from doctor.analysis.launch.model_config import context_limits, whole_config, yarn_length
from doctor.analysis.launch.settings import json_or_text, launch_flags
from doctor.data.flags import IN_OVERRIDES, REMOVED_FLAGS, TASKS
from doctor.remedies.actions import Remedy, RemoveArgument, SetFlag, SetModel
from doctor.snapshot.model import Snapshot

_POSITIONS = "max_position_embeddings"
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def as_positional(model: Argument) -> Remedy:
    """Turn `--model NAME` into the positional argument."""
    return Remedy(
        "Name the model first, without the flag",
        [SetModel(model.values), RemoveArgument(model.written)],
    )


def as_model_flag(model: str) -> Remedy:
    """Turn the positional argument into `--model NAME`."""
    return Remedy("Name the model with --model", [SetFlag("--model", model), RemoveArgument(model)])


def without_a_value(switch: Argument, value: str, remove: str) -> Remedy:
    """Rewrite `--switch true` or `--switch=false`. `remove` is the word that holds the value."""
    truth = _TRUTHS.get(value.lower())
    if truth is None or not switch.flag:
        return Remedy(f"{switch.name} takes no value")
    spellings = (switch.name,) if truth != switch.negated else switch.flag.negations[:1]
    summary = f"{switch.name} takes no value: " + (
        f"write {spellings[0]} alone" if spellings else "leave it out"
    )
    removed = map(RemoveArgument, dict.fromkeys((switch.written, remove)))
    return Remedy(summary, [*map(SetFlag, spellings), *removed])


def remove_flag(snapshot: Snapshot, name: str, summary: str) -> Remedy:
    """Take a flag out of the launch, in each spelling that it was given in."""
    return Remedy(summary, [*map(RemoveArgument, launch_flags(snapshot).spellings(name))])


def use_successor(snapshot: Snapshot, argument: Argument) -> Remedy | None:
    """Replace a dropped or deprecated flag, if its successor is known."""
    name, value, drop = (
        argument.name,
        "".join(argument.values[:1]),
        RemoveArgument(argument.written),
    )
    if name in IN_OVERRIDES and value:
        return move_into_json_flag(snapshot, "--hf-overrides", IN_OVERRIDES[name], argument)
    if name == "--guided-decoding-backend" and has_flag(snapshot, "--structured-outputs-config"):
        return move_into_json_flag(snapshot, "--structured-outputs-config", "backend", argument)
    if name == "--task" and value in TASKS and has_flag(snapshot, "--runner"):
        return Remedy("Use --runner and --convert", [*starmap(SetFlag, TASKS[value].items()), drop])
    if removed := REMOVED_FLAGS.get(name):
        advice = removed.advice
        return Remedy(advice[0].upper() + advice[1:], [] if removed.has_successor else [drop])
    return None


def state_yarn_length(snapshot: Snapshot) -> Remedy | None:
    """Keep a context that YaRN extends, for a release that takes the configuration's as it is.

    Source: `_get_and_verify_max_len` in vLLM 0.35.0.
    """
    length, whole = yarn_length(snapshot), whole_config(snapshot)
    if length <= context_limits(snapshot)[1] or not whole.number(_POSITIONS):
        return None
    table = launch_flags(snapshot).table("--hf-overrides")
    if table.get(_POSITIONS) == length:
        return None
    return Remedy(
        f"This release does not multiply it by YaRN's factor, so state the result in {_POSITIONS}",
        [SetFlag("--hf-overrides", json.dumps({**table, _POSITIONS: length}))],
    )


def move_into_json_flag(snapshot: Snapshot, flag: str, key: str, argument: Argument) -> Remedy:
    """Move an argument's value under `key` in the JSON object of `flag`."""
    text = "".join(argument.values[:1])
    value = json_or_text(as_json(text) or text)
    if isinstance(value, str) and "{" in value:
        return Remedy(f"Give it within {flag}, as JSON")
    table = {**launch_flags(snapshot).table(flag), key: value}
    return Remedy(
        f"Give it within {flag}",
        [SetFlag(flag, json.dumps(table)), RemoveArgument(argument.written)],
    )
