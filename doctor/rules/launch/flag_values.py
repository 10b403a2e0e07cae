"""Values that this vLLM's parser rejects."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches

from doctor.analysis.json_values import as_json
from doctor.analysis.launch.arguments import Argument, arguments
from doctor.analysis.launch.release import (
    doubt_from_plugins,
    elsewhere,
    has_trait,
    this_vllm,
)
from doctor.analysis.launch.settings import launch_flags, size_of
from doctor.data.flags import STAND_INS
from doctor.data.launch_traits import SIZES_IN_JSON, TERABYTE_SIZES
from doctor.findings import Finding, Remedy, Severity
from doctor.rules.launch.flag_names import where, without_a_value
from doctor.snapshot.capabilities import Flag
from doctor.snapshot.model import Snapshot

_MOST_LISTED = 24
_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "size": "a number such as 32768, 32K or 32k",
    "size-or-auto": "auto, or a number such as 32768, 32K or 32k",
}
_PARSERS = {"--reasoning-parser": "reasoning_parsers", "--tool-call-parser": "tool_parsers"}
_REGISTRIES = {**_PARSERS, "--kv-cache-dtype": "cache_dtypes"}
_PLUGIN_FLAGS = {
    "--reasoning-parser": "--reasoning-parser-plugin",
    "--tool-call-parser": "--tool-parser-plugin",
}
_HISTORIES = {**_PARSERS, "--quantization": "quantizations"}


def rejected_values(snapshot: Snapshot) -> Iterator[Finding]:
    for argument in arguments(snapshot):
        flag, name = argument.flag, argument.name
        if flag is None or argument.problem == "unknown":
            continue
        if argument.problem == "too-few":
            remedy = Remedy("Give it one, or leave it out. A variable in its place may be empty")
            yield Finding(
                Severity.ERROR, f"{name} lacks its value", where(snapshot, argument), remedy
            )
        elif argument.problem == "too-many":
            remedy = without_a_value(argument, argument.values[0], argument.written)
            yield Finding(
                Severity.ERROR, f"{name} is given a value", where(snapshot, argument), remedy
            )
        elif not argument.keys:
            wanted = (v for v in argument.values if not (flag.nullable and v in ("", "None")))
            findings = (_judged(snapshot, argument, flag, value) for value in wanted)
            yield from list(filter(None, findings))[:1]
    yield from _unregistered(snapshot)


def _judged(snapshot: Snapshot, argument: Argument, flag: Flag, value: str) -> Finding | None:
    if flag.kind.startswith("json"):
        return _json(snapshot, argument, flag, value)
    if flag.kind in _WORDS and not _is_number(snapshot, flag, value):
        meant = _number_meant(flag, value)
        return Finding(
            Severity.ERROR,
            f"{flag.name} takes {_WORDS[flag.kind]}, not {value[:80]!r}",
            where(snapshot, argument),
            _replaced(argument, value, meant)
            if meant
            else Remedy("Correct it, or leave it out", remove=(argument.written,)),
        )
    # A converter that is not known may mend the value before it is compared.
    compared = value.lower().replace("-", "_") if flag.kind == "other" else value
    compared = str(int(value)) if flag.kind == "int" else compared
    if flag.choices and not {value, compared} & set(flag.choices):
        doubt = "vLLM may read it as one of them" if flag.kind == "other" else None
        doubt = doubt or (doubt_from_plugins(snapshot) if flag.name in _HISTORIES else None)
        return _not_among(snapshot, argument, value, flag.choices, doubt)
    return None


def _is_number(snapshot: Snapshot, flag: Flag, value: str) -> bool:
    if flag.kind == "size-or-auto" and value.strip().lower() == "auto":
        return True
    if flag.kind.startswith("size"):
        lacks_suffix = value.strip()[-1:] in "tT" and has_trait(snapshot, TERABYTE_SIZES) is False
        return size_of(value) is not None and not lacks_suffix
    with suppress(ValueError):
        (int if flag.kind == "int" else float)(value)
        return True
    return False


def _number_meant(flag: Flag, value: str) -> str | None:
    text = value.strip(" '\"\r")
    if flag.kind == "float":
        found = re.fullmatch(r"(\d{1,9}(?:[.,]\d{1,9})?) ?(%|G(?:i?B)?)?", text)
        number = float(found[1].replace(",", ".")) if found else 0
        return f"{number / 100 if found[2] == '%' else number:g}" if found else None
    text = re.sub(r"(?<=\d),(?=\d{3}\b)|\.0+$|(?<=[kKMG])i?[bB]$", "", text)
    size = size_of(text) or size_of(text.lower())
    return None if size is None else str(size)


def _json(snapshot: Snapshot, argument: Argument, flag: Flag, value: str) -> Finding | None:
    is_object = re.fullmatch(r"\s*\{.*\}\s*", value, re.S)
    are_pairs = re.fullmatch(r"[^=,]+= *-?\d+ *(?:,[^=,]+= *-?\d+ *)*", value)
    if (flag.kind == "json-or-text" and not is_object) or (
        flag.kind == "json-or-pairs" and are_pairs
    ):
        return None
    takes_sizes = has_trait(snapshot, SIZES_IN_JSON) is not False
    try:
        json.loads(re.sub(r"(?<=\d)[kKmMgGtT]\b", "", value) if takes_sizes else value)
    except (ValueError, RecursionError) as error:
        meant = as_json(value)
        summary = "Write it with double quotes inside, and single quotes around it for the shell"
        return Finding(
            Severity.ERROR,
            f"{flag.name} takes JSON, and its value is not",
            (f"It is {value[:200]}", str(error), *where(snapshot, argument)),
            _replaced(argument, value, meant, summary) if meant else Remedy(summary),
        )
    return None


def _unregistered(snapshot: Snapshot) -> Iterator[Finding]:
    """Where the parser takes any name, the server looks it up as it starts."""
    flags, support = launch_flags(snapshot), snapshot.vllm_support.value
    for argument in {a.name: a for a in arguments(snapshot) if a.name in _REGISTRIES}.values():
        name, value = argument.name, flags.text(argument.name)
        names = getattr(support, _REGISTRIES[name], ())
        if not (value and names and argument.flag) or argument.flag.choices or value in names:
            continue
        if (
            name == "--reasoning-parser"
            and argument.flag.kind == "other"
            and value.lower() == "none"
        ):
            continue
        doubt = doubt_from_plugins(snapshot)
        if name == "--tool-call-parser" and not flags.switch("--enable-auto-tool-choice"):
            doubt = "It is looked up only with --enable-auto-tool-choice"
        if not (name in _PLUGIN_FLAGS and flags.text(_PLUGIN_FLAGS[name])):
            yield _not_among(snapshot, argument, value, names, doubt)


def _not_among(
    snapshot: Snapshot, argument: Argument, value: str, choices: Sequence[str], doubt: str | None
) -> Finding:
    name = argument.name
    other = elsewhere(snapshot, _HISTORIES[name], value) if name in _HISTORIES else None
    near = get_close_matches(value[:100].lower().strip(), choices, n=_MOST_LISTED, cutoff=0)
    slip = get_close_matches(value[:100].lower().strip(), choices, n=1, cutoff=0.75)
    stand_in = STAND_INS.get((name, value.lower()))
    meant = stand_in if stand_in in choices else slip[0] if slip and not other else None
    remedy = Remedy("Choose one of those" + (f", or use vllm{other[1]}" if other else ""))
    if meant:
        remedy = Remedy(f"Write {meant}") if doubt else _replaced(argument, value, meant)
    listed = ", ".join(near) + ", ..." * (len(choices) > _MOST_LISTED)
    lines = [*(other or ())[:1], f"It takes, the nearest first: {listed}", *filter(None, [doubt])]
    return Finding(
        Severity.error_if(not doubt),
        f"{name} of {this_vllm(snapshot).replace('This', 'this')} does not take {value[:80]!r}",
        (*lines, *where(snapshot, argument)),
        remedy,
    )


def _replaced(argument: Argument, value: str, meant: str, summary: str = "") -> Remedy:
    values = (meant if old == value else old for old in argument.values)
    return Remedy(
        summary or f"Write {meant}", flags=(argument.name, *values), remove=(argument.written,)
    )
