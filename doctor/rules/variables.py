"""Whether this vLLM understands the `VLLM_*` variables that are set."""

from __future__ import annotations

from collections.abc import Iterator

from doctor.analysis.stack import describe_vllm
from doctor.findings import Finding, Remedy, Severity
from doctor.rules.rule import rule
from doctor.snapshot.model import Snapshot
from doctor.snapshot.runtime import VllmVariable
from doctor.snapshot.secrets import REMOVED

_NUMBERS = {"int": (int, "a whole number"), "float": (float, "a number")}
_SWITCHES = {"true": "1", "yes": "1", "on": "1", "false": "0", "no": "0", "off": "0"}


@rule("env-invalid")
def env_invalid(snapshot: Snapshot) -> Iterator[Finding]:
    """A `VLLM_*` variable has a value that this vLLM cannot parse, or a name that it does not know.

    Most switches take 0 or 1, and `true` is an error. Kubernetes sets `VLLM_PORT` to a URL
    when a Service is named `vllm`. An unknown name is ignored, so it is a warning.

    Seen as: `invalid literal for int() with base 10`, `Unknown vLLM environment variable`
    Remedy: correct or unset the variable.
    Source: the installed `vllm/envs.py`.
    """
    env, vllm = snapshot.env.require(), describe_vllm(snapshot)
    variables = snapshot.vllm_variables.require()
    for variable in variables:
        name, value = variable.name, env.get(variable.name, REMOVED)
        if variable.refusal:
            title = f"{vllm} stops when {name} is set"
            remedy = Remedy("Unset it", env={name: ""})
            yield Finding(Severity.ERROR, title, (variable.refusal,), remedy, subject=name)
        elif value != REMOVED and (wanted := _wanted(variable, value)):
            yield _unparsable(variable, value, wanted, vllm)
    if unknown := [variable for variable in variables if not variable.known]:
        yield Finding(
            Severity.WARNING,
            f"{vllm} does not read {', '.join(variable.name for variable in unknown)}",
            tuple(
                f"{variable.name} is nowhere in its source"
                + (f"; it does read {variable.similar}" if variable.similar else "")
                for variable in unknown
            ),
            Remedy(
                "Look for this release's name or flag for the setting. If a script of yours "
                "reads the variable, nothing is wrong"
            ),
        )


def _wanted(variable: VllmVariable, value: str) -> str | None:
    """What the value should have been, or None if it will do."""
    if variable.may_be_empty and not value.strip():
        return None
    if variable.parsed_as in _NUMBERS:
        parse, words = _NUMBERS[variable.parsed_as]
        try:
            parse(value)
        except ValueError:
            return words
    elif variable.parsed_as in ("choice", "choices"):
        fold = str.lower if variable.ignores_case else str
        listed = filter(None, map(str.strip, value.split(",")))
        given = [value] if variable.parsed_as == "choice" else listed
        if not set(map(fold, given)) <= set(map(fold, variable.choices)):
            return f"one of {', '.join(variable.choices)}"
    return None


def _unparsable(variable: VllmVariable, value: str, wanted: str, vllm: str) -> Finding:
    name, plain = variable.name, value.strip(" \t\r\n'\"")
    guesses = [plain, _SWITCHES.get(plain.lower(), "")]
    guesses += [choice for choice in variable.choices if choice.lower() == plain.lower()]
    meant = next((guess for guess in guesses if guess and not _wanted(variable, guess)), "")
    lines = [f"It is {value!r}, and has to be {wanted}"]
    lines += ["Kubernetes sets it so for a Service of that name"] * value.startswith("tcp://")
    lines += ["vLLM fails once it uses this setting"] * (not variable.read_at_start)
    return Finding(
        Severity.error_if(variable.read_at_start),
        f"{vllm} cannot parse {name}",
        tuple(lines),
        Remedy("Write it as vLLM reads it" if meant else "Use the default", env={name: meant}),
        subject=name,
    )
