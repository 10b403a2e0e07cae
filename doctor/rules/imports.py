"""Whether `import vllm` finds vLLM, and the installed one."""

from __future__ import annotations

from collections.abc import Iterator

from doctor.analysis.packages import satisfies
from doctor.data.cuda import RECOMMENDED_PYTHON
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.environments import new_venv, recommended
from doctor.remedies.packages import move_aside, pip
from doctor.remedies.variables import without_entries
from doctor.rules.rule import rule
from doctor.snapshot.model import Snapshot
from doctor.snapshot.python import Landing

_KINDS = {"venv": "venv", "conda": "conda environment", "system": "system Python"}


@rule("vllm-missing")
def vllm_missing(snapshot: Snapshot) -> Iterator[Finding]:
    """vLLM is not installed for this interpreter.

    Seen as: `No module named 'vllm'`, `vllm: command not found`
    Remedy: install it in a venv or a conda environment of its own; never in the system's Python
    or conda's base. The release offered is the newest one known to suit the driver and GPUs.
    Source: the interpreter's import path.
    """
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


@rule("source-shadowing")
def source_shadowing(snapshot: Snapshot) -> Iterator[Finding]:
    """A folder or file named `vllm` hides the installed package.

    `vllm serve` ignores the working directory, but it inspects each model in a `python -m`
    subprocess, which looks there first. So the server starts from the wheel and its child from
    a checkout with no extensions. Newer releases cache the inspection, so the fault can come
    and go by model.

    Seen as: `Model architectures [...] failed to be inspected`, `No module named 'vllm._C'`
    Remedy: start from another directory, or take the checkout off `PYTHONPATH`.
    Source: `_SUBPROCESS_COMMAND` in `vllm/model_executor/models/registry.py`.
    """
    imports = snapshot.vllm_imports.require()
    if imports.installed is None:
        return
    seen = {imports.installed}
    for landing, who in (
        (imports.command, "`vllm serve`"),
        (imports.subprocess, "`python -m`, which vLLM uses to inspect models,"),
    ):
        if landing is None or landing.path in seen:
            continue
        seen.add(landing.path)
        # A built checkout on PYTHONPATH is how people try their own changes.
        deliberate = landing.has_extensions and landing is imports.command
        lines = [f"{who} imports {landing.path}", f"The installed vLLM is {imports.installed}"]
        if not landing.has_extensions:
            lines.append("The former has no compiled extensions for this Python")
        yield Finding(
            Severity.INFO if deliberate else Severity.error_if(not landing.has_extensions),
            f"{landing.path} hides the installed vLLM",
            tuple(lines),
            _unhide(snapshot, landing),
        )


def _unhide(snapshot: Snapshot, landing: Landing) -> Remedy:
    interpreter = snapshot.interpreter.require()
    if landing.via == "working directory":
        elsewhere = interpreter.prefix if interpreter.prefix != snapshot.cwd.value else "/"
        summary = "Start vLLM from another directory"
        if satisfies(interpreter.version, ">=3.11"):
            summary += ", or stay and set PYTHONSAFEPATH=1"
        return Remedy(summary, (("cd", elsewhere),))
    if landing.via == "PYTHONPATH":
        summary = f"Take {landing.entry} off PYTHONPATH"
        return without_entries(snapshot, "PYTHONPATH", landing.entry.__eq__, summary)
    if landing.via == "editable":
        return Remedy("Remove the editable install's `__editable__*vllm*.pth` from site-packages")
    path = f"{landing.entry}/vllm" if landing.kind != "module" else landing.path
    if landing.entry.endswith(("site-packages", "dist-packages")) or landing.via != "import path":
        return move_aside(path, "Move it out of the way")
    return Remedy(f"Remove {landing.entry} from the .pth file in site-packages that lists it")


def _install_vllm(snapshot: Snapshot) -> Remedy:
    interpreter = snapshot.interpreter.require()
    release = recommended(snapshot)
    if release is None:
        return Remedy("Update the NVIDIA driver first: no known vLLM release suits this machine")
    what = "vLLM, in a release that suits this driver," if snapshot.driver.value else "vLLM"
    wanted = release.requirements if snapshot.driver.value else ("vllm",)
    fits = satisfies(interpreter.version, release.python)
    if interpreter.kind == "conda" and (interpreter.is_conda_base or not fits):
        return Remedy(
            f"Install {what} in a conda environment of its own",
            (
                ("conda", "create", "--name", "vllm-env", f"python={RECOMMENDED_PYTHON}", "pip"),
                ("conda", "activate", "vllm-env"),
                ("python", "-m", "pip", "install", *wanted),
            ),
        )
    if interpreter.kind == "system":
        summary = f"Install {what} in a venv, and leave the system's Python alone"
        python = interpreter.executable if fits else RECOMMENDED_PYTHON
        return new_venv(snapshot, summary, wanted, python)
    if not fits:
        summary = f"Install {what} in a new venv: it does not support Python {interpreter.version}"
        return new_venv(snapshot, summary, wanted)
    how = " with pip, as its wheels bring their own CUDA" if interpreter.kind == "conda" else ""
    summary = f"Install {what} into this {_KINDS[interpreter.kind]}{how}"
    return Remedy(summary, (pip(snapshot, "install", *wanted),))
