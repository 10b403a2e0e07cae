"""Flags that this vLLM lacks, or is about to drop."""

from __future__ import annotations

import json
from collections.abc import Iterator
from difflib import get_close_matches

from doctor.analysis.json_values import as_json
from doctor.analysis.launch.arguments import (
    MODEL_TAG,
    Argument,
    arguments,
    spelt,
    starting_with,
    typed,
    vocabulary,
)
from doctor.analysis.launch.release import (
    doubt_from_plugins,
    elsewhere,
    has_trait,
    serving_of,
    this_vllm,
)
from doctor.analysis.launch.settings import json_or_text, launch_flags
from doctor.data.flags import IN_OVERRIDES, REMOVED_FLAGS, SAMPLING_PARAMETERS, TASKS
from doctor.data.launch_traits import DEPRECATES_MODEL_FLAG, DEPRECATES_THE_MODULE, DOTTED_FLAGS
from doctor.findings import Finding, Remedy, Severity
from doctor.rules.rule import rule
from doctor.snapshot.model import Snapshot
from doctor.snapshot.secrets import is_secret_flag

_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_DASHES = "\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}\N{HYPHEN}\N{NON-BREAKING HYPHEN}"


@rule("flag-unknown")
def flag_unknown(snapshot: Snapshot) -> Iterator[Finding]:
    parser, found = snapshot.vllm_parser.require(), arguments(snapshot)
    doubt = parser.doubt and f"{parser.doubt}, so it may exist. --deep asks the real vLLM"
    doubt = doubt or doubt_from_plugins(snapshot)
    for position, argument in enumerate(found):
        before = found[position - 1] if position else None
        if argument.problem == "stray":
            if not (before and before.problem == "stray"):
                yield _stray(found[position:], before)
        elif argument.problem == "ambiguous":
            yield _ambiguous(snapshot, argument)
        elif argument.problem == "unknown":
            lines, remedy = _instead_of(snapshot, argument)
            yield Finding(
                Severity.error_if(not doubt),
                f"{this_vllm(snapshot)} has no flag {spelt(argument.written)}",
                (*lines, *where(snapshot, argument), *filter(None, [doubt])),
                Remedy(f"If vLLM rejects it: {remedy.summary}") if doubt else remedy,
            )
        elif argument.keys and has_trait(snapshot, DOTTED_FLAGS) is False:
            whole = (argument.name, json.dumps(launch_flags(snapshot).table(argument.name)))
            yield Finding(
                Severity.ERROR,
                f"{this_vllm(snapshot)} takes no dotted flags, such as {argument.written}",
                ("They came with vLLM 0.9.0",),
                Remedy("Give the whole object as JSON", flags=whole),
            )


@rule("flag-deprecated")
def flag_deprecated(snapshot: Snapshot) -> Iterator[Finding]:
    snapshot.vllm_parser.require()
    for argument in arguments(snapshot):
        if argument.flag and argument.flag.deprecated and not argument.problem:
            last = elsewhere(snapshot, "flags", argument.name)
            remedy = _successor(snapshot, argument)
            yield Finding(
                Severity.WARNING,
                f"{argument.name} is deprecated",
                (last[0] if last and "last" in last[0] else "A later release will reject it",),
                remedy or Remedy("See vllm serve --help for its successor"),
            )
    entry = serving_of(snapshot).command.entry
    model = next((a for a in typed(snapshot) if a.written == "--model" and a.values), None)
    if model and entry == "serve" and has_trait(snapshot, DEPRECATES_MODEL_FLAG):
        lines = ("A later release will reject it",)
        yield Finding(
            Severity.WARNING, "With vllm serve, --model is deprecated", lines, as_positional(model)
        )
    if entry == "module" and has_trait(snapshot, DEPRECATES_THE_MODULE):
        yield Finding(
            Severity.INFO,
            "python -m vllm.entrypoints.openai.api_server is deprecated",
            ("A later release will not have it",),
            Remedy("Use vllm serve MODEL, with the same flags"),
        )


def as_positional(model: Argument) -> Remedy:
    return Remedy(
        "Name the model first, without the flag", flags=model.values, remove=(model.written,)
    )


def where(snapshot: Snapshot, argument: Argument) -> tuple[str, ...]:
    file = serving_of(snapshot).config_file.value
    return (f"It is in {file.path}",) if file and argument.in_file else ()


def without_a_value(switch: Argument, value: str, remove: str) -> Remedy:
    """For `--switch true` and `--switch=false`."""
    truth = _TRUTHS.get(value.lower())
    if truth is None or not switch.flag:
        return Remedy(f"{switch.name} takes no value")
    spellings = (switch.name,) if truth != switch.negated else switch.flag.negations[:1]
    summary = f"{switch.name} takes no value: " + (
        f"write {spellings[0]} alone" if spellings else "leave it out"
    )
    return Remedy(summary, flags=spellings, remove=tuple(dict.fromkeys((switch.written, remove))))


def _stray(rest: list[Argument], before: Argument | None) -> Finding:
    run = next((n for n, argument in enumerate(rest) if argument.problem != "stray"), len(rest))
    words = tuple(argument.written for argument in rest[:run])
    remedy = Remedy("Put quotes around a value that has spaces, or leave these words out")
    if not words[0].strip(" \\\r\N{NO-BREAK SPACE}"):
        remedy = Remedy("Remove the space after a backslash that ends a line", remove=words[:1])
    elif words[0][0] in _DASHES:
        flag = "--" + words[0].lstrip(_DASHES + "-")
        remedy = Remedy("An editor has changed its dashes", flags=(flag, *words[1:]), remove=words)
    elif before and before.flag and before.flag.takes == 0:
        remedy = without_a_value(before, words[0], words[0])
    after = (
        f"It follows {before.name if before.name != MODEL_TAG else 'the model'}"
        if before
        else "Name the model with --model"
    )
    shown = "A word" if before and is_secret_flag(before.name) else repr(words[0][:80])
    return Finding(Severity.ERROR, f"{shown} belongs to no flag", (after,), remedy)


def _ambiguous(snapshot: Snapshot, argument: Argument) -> Finding:
    spelling = spelt(argument.written)
    candidates = sorted(starting_with(spelling, vocabulary(snapshot)), key=len)
    lines, remedy = [f"It could be {', '.join(candidates[:6])}"], Remedy("Write it in full")
    if elsewhere(snapshot, "flags", spelling):
        more, remedy = _instead_of(snapshot, argument)
        lines[:0] = more
    return Finding(
        Severity.ERROR, f"{spelling} is the start of several flags", tuple(lines), remedy
    )


def _instead_of(snapshot: Snapshot, argument: Argument) -> tuple[tuple[str, ...], Remedy]:
    spelling, drop = spelt(argument.written), (argument.written,)
    if flag := argument.flag:
        meant = ".".join([flag.negations[0] if argument.negated else flag.name, *argument.keys])
        remedy = Remedy(f"Write {meant}", flags=(meant, *argument.values), remove=drop)
        return (f"The nearest is {meant}",), remedy
    if spelling in SAMPLING_PARAMETERS and argument.values:
        key = spelling[2:].replace("-", "_").replace("max_tokens", "max_new_tokens")
        remedy = _within(snapshot, "--override-generation-config", key, argument)
        return ("It is a parameter of a request",), remedy
    if other := elsewhere(snapshot, "flags", spelling):
        summary = f"Leave it out, or use a release that has it (vllm{other[1]})"
        return other[:1], _successor(snapshot, argument) or Remedy(summary, remove=drop)
    near = get_close_matches(spelling[:100], vocabulary(snapshot), n=3, cutoff=0.6)
    lines = (f"The nearest are {', '.join(near)}",) if near else ("No flag resembles it",)
    # A server must not come up without the key that it was meant to have.
    return lines, Remedy(
        "Correct it, or leave it out", remove=() if is_secret_flag(spelling) else drop
    )


def _successor(snapshot: Snapshot, argument: Argument) -> Remedy | None:
    name, value, drop = argument.name, "".join(argument.values[:1]), (argument.written,)
    if name in IN_OVERRIDES and value:
        return _within(snapshot, "--hf-overrides", IN_OVERRIDES[name], argument)
    if name == "--guided-decoding-backend" and "--structured-outputs-config" in vocabulary(
        snapshot
    ):
        return _within(snapshot, "--structured-outputs-config", "backend", argument)
    if name == "--task" and value in TASKS and "--runner" in vocabulary(snapshot):
        return Remedy("Use --runner and --convert", flags=TASKS[value], remove=drop)
    if advice := REMOVED_FLAGS.get(name):
        needs_nothing = advice.startswith("leave it out") or " alone does the same" in advice
        return Remedy(advice[0].upper() + advice[1:], remove=drop * needs_nothing)
    return None


def _within(snapshot: Snapshot, flag: str, key: str, argument: Argument) -> Remedy:
    text = "".join(argument.values[:1])
    value = json_or_text(as_json(text) or text)
    if isinstance(value, str) and "{" in value:
        return Remedy(f"Give it within {flag}, as JSON")
    table = {**launch_flags(snapshot).table(flag), key: value}
    return Remedy(
        f"Give it within {flag}", flags=(flag, json.dumps(table)), remove=(argument.written,)
    )
