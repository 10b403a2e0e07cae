"""vLLM is not installed for this interpreter.

Seen as: `No module named 'vllm'`, `vllm: command not found`
Remedy: `fix` installs the newest release that suits the driver and GPUs. The system's Python
and conda's base are left alone.
Source: the interpreter's import path.
"""

import re
from collections.abc import Iterator

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.owners import owner_of
from doctor.data.public_classes import PUBLIC_CLASSES
from doctor.findings import Cause, Clue, Finding, Match, Severity, Tag
from doctor.remedies.actions import InstallVllm, Remedy, RunDoctor
from doctor.snapshot.model import Snapshot
from doctor.symptoms.imports import MISSING_VLLM

cause = Cause(
    "vllm-missing",
    __doc__,
    order=30,
    tags=Tag.FIXED_BY_PACKAGES | Tag.FIXED_BY_REINSTALL | Tag.BREAKS_IMPORT,
    stage="import",
)

_KINDS = {"venv": "venv", "conda": "conda environment", "system": "system Python"}

_ASKS_FOR_IT = re.compile(
    r"(?i)\bvllm.? (?:package )?(?:is )?not (?:installed|available|found)"
    r"|(?:please install|(?:could not|failed to|cannot) import|requires)"
    r"(?: the)?(?: module)? .?vllm.?(?:$| )"
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    imports, interpreter = snapshot.vllm_imports.require(), snapshot.interpreter.require()
    if imports.installed or (imports.command and imports.command.has_extensions):
        return
    lines = [f"No vllm distribution is on the import path of {interpreter.executable}"]
    if (stray := imports.command or imports.subprocess) and stray.kind == "package":
        lines.append(f"{stray.path} is a source tree that was never installed here")
    lines += [f"vLLM is installed elsewhere: {place}" for place in imports.elsewhere]
    yield Finding(
        Severity.ERROR,
        f"vLLM is not installed in this {_KINDS[interpreter.kind]}",
        tuple(lines),
        Remedy("Install it from a lock", [InstallVllm()]),
    )


@cause.symptom(MISSING_VLLM, "not-installed", example="/usr/bin/python3: No module named vllm")
def _not_installed(ctx: MatchContext, clue: Clue[str]) -> Match:
    advice = "Activate the environment that has it, or install it in a venv of its own"
    return Match("vLLM is not installed for this Python", Remedy(advice, [RunDoctor("check")]))


@cause.inference(example="NameError: name 'LLM' is not defined")
def _hidden_import_error(ctx: MatchContext) -> Match | None:
    """A harness imports vLLM under `try`, and goes on without it."""
    name = ctx.find(r"NameError: name '(\w+)' is not defined")
    if not (name in PUBLIC_CLASSES or _ASKS_FOR_IT.search(ctx.entry.text)):
        return None
    if owner_of(ctx) == "vllm":
        return None
    return Match(
        "vLLM is not installed, or its import failed and the program hid the error",
        Remedy("Find the import's own error", [RunDoctor("check --deep")]),
    )
