"""The part of `flag-invalid` that holds single values against vLLM's parser and registries."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches

from doctor.analysis.json_values import as_json
from doctor.analysis.launch.arguments import (
    Argument,
    arguments,
    config_file_evidence,
)
from doctor.analysis.launch.release import (
    has_trait,
    other_releases,
    plugin_caveat,
    this_vllm,
)
from doctor.analysis.launch.settings import (
    GPU_MEMORY_UTILIZATION,
    TP,
    launch_flags,
    size_of,
    written_flags,
)
from doctor.analysis.launch.values import BadValue, bad_values
from doctor.analysis.releases import as_requirements
from doctor.data import launch_traits as traits
from doctor.data.flags import EQUIVALENT_VALUES
from doctor.findings import Finding, Severity
from doctor.remedies.actions import Remedy, RemoveArgument, SetFlag
from doctor.remedies.flags import (
    without_a_value,
)
from doctor.remedies.values import correct_value
from doctor.snapshot.capabilities import Flag
from doctor.snapshot.model import Snapshot

AT_LEAST_ONE = (TP, "--pipeline-parallel-size", "--data-parallel-size")
_RANGED = (GPU_MEMORY_UTILIZATION, *AT_LEAST_ONE)
"""`flag_invalid._ranges` judges these in every release, and knows what was meant."""
_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "size": "a number such as 32768, 32K or 32k",
    "size-or-auto": "auto, or a number such as 32768, 32K or 32k",
}
_PLUGIN_FLAGS = {
    "--reasoning-parser": "--reasoning-parser-plugin",
    "--tool-call-parser": "--tool-parser-plugin",
}
_PARSERS = {"--reasoning-parser": "reasoning_parsers", "--tool-call-parser": "tool_parsers"}
_HISTORIES = {**_PARSERS, "--quantization": "quantizations"}
_REGISTRIES = {**_PARSERS, "--kv-cache-dtype": "cache_dtypes"}
MOST_LISTED, _MOST_KEYS = 24, 8


def rejected_values(snapshot: Snapshot) -> Iterator[Finding]:
    for argument in arguments(snapshot):
        flag, name = argument.flag, argument.name
        if flag is None or argument.problem == "unknown":
            continue
        if argument.problem == "too-few":
            remedy = Remedy("Give it one, or leave it out. A variable in its place may be empty")
            yield Finding(
                Severity.ERROR,
                f"{name} lacks its value",
                config_file_evidence(snapshot, argument),
                remedy,
            )
        elif argument.problem == "too-many":
            remedy = without_a_value(argument, argument.values[0], argument.written)
            yield Finding(
                Severity.ERROR,
                f"{name} is given a value",
                config_file_evidence(snapshot, argument),
                remedy,
            )
        elif not (argument.keys or argument.unknown):
            wanted = (v for v in argument.values if not (flag.nullable and v in ("", "None")))
            findings = (_judged(snapshot, argument, flag, value) for value in wanted)
            yield from list(filter(None, findings))[:1]


def out_of_bounds(snapshot: Snapshot) -> Iterator[Finding]:
    return (_bad_value(snapshot, bad) for bad in bad_values(snapshot) if bad.path not in _RANGED)


def _bad_value(snapshot: Snapshot, bad: BadValue) -> Finding:
    vllm, certain = this_vllm(snapshot), bad.problem != "ignored"
    if bad.problem == "bounds":
        title, lines = f"{bad.path} is {bad.value}", [f"It must be {', and '.join(bad.allowed)}"]
    else:
        written = (bad.value if bad.problem == "choice" else bad.keys[-1])[:80]
        place = bad.path if bad.problem == "choice" else ".".join((bad.flag, *bad.keys[:-1]))
        title = {
            "choice": f"{vllm} does not take {written!r} for {place}",
            "refused": f"{vllm} has no key {written!r} in {place}",
            "ignored": f"{vllm} passes over the key {written!r} in {place}",
        }[bad.problem]
        near = get_close_matches(written, bad.allowed, n=_MOST_KEYS, cutoff=0)
        more = ", ..." if len(bad.allowed) > _MOST_KEYS else ""
        lines = [f"It takes, the nearest first: {', '.join(near)}{more}"]
        if bad.elsewhere:
            lines.append(f"Releases that are known to have it: {as_requirements(bad.elsewhere)}")
        if caveat := plugin_caveat(snapshot):
            certain, lines = False, [*lines, caveat]
    return Finding(Severity.error_if(certain), title, tuple(lines), correct_value(snapshot, bad))


def replaced(argument: Argument, value: str, meant: str, summary: str = "") -> Remedy:
    values = tuple(meant if old == value else old for old in argument.values)
    return Remedy(
        summary or f"Write {meant}",
        [SetFlag(argument.name, values), RemoveArgument(argument.written)],
    )


def invalid(title: str, line: str, remedy: Remedy) -> Finding:
    return Finding(Severity.ERROR, title, (line,), remedy)


def _judged(snapshot: Snapshot, argument: Argument, flag: Flag, value: str) -> Finding | None:
    if flag.kind.startswith("json"):
        return _json(snapshot, argument, flag, value)
    if flag.kind in _WORDS and not _is_number(snapshot, flag, value):
        meant = _number_meant(flag, value)
        return Finding(
            Severity.ERROR,
            f"{flag.name} takes {_WORDS[flag.kind]}, not {value[:80]!r}",
            config_file_evidence(snapshot, argument),
            replaced(argument, value, meant)
            if meant
            else Remedy("Correct it, or leave it out", [RemoveArgument(argument.written)]),
        )
    # A converter that is not known may mend the value before it is compared.
    compared = value.lower().replace("-", "_") if flag.kind == "other" else value
    compared = str(int(value)) if flag.kind == "int" else compared
    if snapshot.deployment and snapshot.deployment.kind == "python":
        # Code bypasses argparse. The engine checks names too, in lower case, and takes any number.
        compared = flag.choices[0] if flag.kind == "int" and flag.choices else value.lower()
    if flag.choices and not {value, compared} & set(flag.choices):
        doubt = "vLLM may read it as one of them" if flag.kind == "other" else None
        doubt = doubt or (plugin_caveat(snapshot) if flag.name in _HISTORIES else None)
        return not_among(snapshot, argument, value, flag.choices, doubt)
    return None


def unregistered(snapshot: Snapshot) -> Iterator[Finding]:
    """Where the parser takes any name, the server looks it up as it starts."""
    flags, support = launch_flags(snapshot), snapshot.vllm_support.value
    for argument in {a.name: a for a in arguments(snapshot) if a.name in _REGISTRIES}.values():
        name, value = argument.name, written_flags(snapshot).text(argument.name)
        names = getattr(support, _REGISTRIES[name], ())
        if not (value and names and argument.flag) or argument.flag.choices or value in names:
            continue
        if (
            name == "--reasoning-parser"
            and argument.flag.kind == "other"
            and value.lower() == "none"
        ):
            continue
        doubt = plugin_caveat(snapshot)
        if name == "--tool-call-parser" and not flags.switch("--enable-auto-tool-choice"):
            doubt = "It is looked up only with --enable-auto-tool-choice"
        if not (name in _PLUGIN_FLAGS and flags.text(_PLUGIN_FLAGS[name])):
            yield not_among(snapshot, argument, value, names, doubt)


def _is_number(snapshot: Snapshot, flag: Flag, value: str) -> bool:
    if flag.kind == "size-or-auto" and value.strip().lower() == "auto":
        return True
    if flag.kind.startswith("size"):
        lacks_suffix = (
            value.strip()[-1:] in "tT" and has_trait(snapshot, traits.TERABYTE_SIZES) is False
        )
        return size_of(value) is not None and not lacks_suffix
    with suppress(ValueError):
        (int if flag.kind == "int" else float)(value)
        return True
    return False


def _json(snapshot: Snapshot, argument: Argument, flag: Flag, value: str) -> Finding | None:
    is_object = re.fullmatch(r"\s*\{.*\}\s*", value, re.S)
    are_pairs = re.fullmatch(r"[^=,]+= *-?\d+ *(?:,[^=,]+= *-?\d+ *)*", value)
    if (flag.kind == "json-or-text" and not is_object) or (
        flag.kind == "json-or-pairs" and are_pairs
    ):
        return None
    takes_sizes = has_trait(snapshot, traits.SIZES_IN_JSON) is not False
    try:
        json.loads(re.sub(r"(?<=\d)[kKmMgGtT]\b", "", value) if takes_sizes else value)
    except (ValueError, RecursionError) as error:
        meant = as_json(value)
        summary = "Write it with double quotes inside, and single quotes around it for the shell"
        return Finding(
            Severity.ERROR,
            f"{flag.name} takes JSON, and its value is not",
            (f"It is {value[:200]}", str(error), *config_file_evidence(snapshot, argument)),
            replaced(argument, value, meant, summary) if meant else Remedy(summary),
        )
    return None


def not_among(
    snapshot: Snapshot, argument: Argument, value: str, choices: Sequence[str], doubt: str | None
) -> Finding:
    name = argument.name
    other = other_releases(snapshot, _HISTORIES[name], value) if name in _HISTORIES else None
    near = get_close_matches(value[:100].lower().strip(), choices, n=MOST_LISTED, cutoff=0)
    typo = get_close_matches(value[:100].lower().strip(), choices, n=1, cutoff=0.75)
    equivalent = EQUIVALENT_VALUES.get((name, value.lower()))
    meant = equivalent if equivalent in choices else typo[0] if typo and not other else None
    remedy = Remedy("Choose one of those" + (f", or use vllm{other.specifier}" if other else ""))
    if meant:
        remedy = Remedy(f"Write {meant}") if doubt else replaced(argument, value, meant)
    listed = ", ".join(near) + (", ..." if len(choices) > MOST_LISTED else "")
    lines = filter(
        None, [other and other.sentence, f"It takes, the nearest first: {listed}", doubt]
    )
    return Finding(
        Severity.error_if(not doubt),
        f"{name} of {this_vllm(snapshot).replace('This', 'this')} does not take {value[:80]!r}",
        (*lines, *config_file_evidence(snapshot, argument)),
        remedy,
    )


def _number_meant(flag: Flag, value: str) -> str | None:
    text = value.strip(" '\"\r")
    if flag.kind == "float":
        found = re.fullmatch(r"(\d{1,9}(?:[.,]\d{1,9})?) ?(%|G(?:i?B)?)?", text)
        number = float(found[1].replace(",", ".")) if found else 0
        return f"{number / 100 if found[2] == '%' else number:g}" if found else None
    text = re.sub(r"(?<=\d),(?=\d{3}\b)|\.0+$|(?<=[kKMG])i?[bB]$", "", text)
    size = size_of(text) or size_of(text.lower())
    return None if size is None else str(size)
