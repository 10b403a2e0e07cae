"""vLLM is not installed for this interpreter.

Seen as: `No module named 'vllm'`, `vllm: command not found`
Remedy: install it in a venv or a conda environment of its own; never in the system's Python
or conda's base. The release offered is the newest one known to suit the driver and GPUs.
Source: the interpreter's import path.
"""

import re
from collections.abc import Iterator

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.owners import owner_of
from doctor.analysis.packages import satisfies
from doctor.data.cuda import RECOMMENDED_PYTHON
from doctor.data.public_classes import PUBLIC_CLASSES
from doctor.findings import Cause, Clue, Finding, Match, Severity, Tag
from doctor.remedies.actions import InstallVllm, Remedy, RunDoctor
from doctor.remedies.releases import recommended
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
        _install_vllm(snapshot),
    )


@cause.symptom(MISSING_VLLM, "not-installed", example="/usr/bin/python3: No module named vllm")
def _not_installed(ctx: MatchContext, clue: Clue[str]) -> Match:
    advice = "Activate the environment that has it, or install it in a venv of its own"
    return Match("vLLM is not installed for this Python", Remedy(advice, [RunDoctor("check")]))


def _install_vllm(snapshot: Snapshot) -> Remedy:
    interpreter = snapshot.interpreter.require()
    release = recommended(snapshot)
    if release is None:
        return Remedy("Update the NVIDIA driver first: no known vLLM release suits this machine")
    what = "vLLM, in a release that suits this driver," if snapshot.driver.value else "vLLM"
    wanted = release.requirements if snapshot.driver.value else ("vllm",)
    fits = satisfies(interpreter.version, release.python)
    if interpreter.kind == "conda" and (interpreter.is_conda_base or not fits):
        summary = f"Install {what} in a conda environment of its own"
        return Remedy(summary, [InstallVllm(wanted, into="new conda environment")])
    if interpreter.kind == "system":
        summary = f"Install {what} in a venv, and leave the system's Python alone"
        python = interpreter.executable if fits else RECOMMENDED_PYTHON
        return Remedy(summary, [InstallVllm(wanted, python)])
    if not fits:
        summary = f"Install {what} in a new venv: it does not support Python {interpreter.version}"
        return Remedy(summary, [InstallVllm(wanted)])
    how = " with pip, as its wheels bring their own CUDA" if interpreter.kind == "conda" else ""
    summary = f"Install {what} into this {_KINDS[interpreter.kind]}{how}"
    return Remedy(summary, [InstallVllm(wanted, into="this environment")])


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
