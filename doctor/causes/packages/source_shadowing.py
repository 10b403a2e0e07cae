"""A folder or file named `vllm` hides the installed package.

`vllm serve` ignores the working directory, but it inspects each model in a `python -m`
subprocess, which looks there first. So the server starts from the wheel and its child from
a checkout with no extensions. Newer releases cache the inspection, so the fault can come
and go by model.

Seen as: `Model architectures [...] failed to be inspected`, `No module named 'vllm._C'`
Remedy: start from another directory, or take the checkout off `PYTHONPATH`.
Source: `_SUBPROCESS_COMMAND` in `vllm/model_executor/models/registry.py`.
"""

import re
from collections.abc import Iterator

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.analysis.logs.paths import checkout_of, is_installed_vllm
from doctor.analysis.packages import satisfies
from doctor.findings import Cause, Clue, Finding, Match, Priority, Severity, Tag
from doctor.remedies.actions import Remedy, Run
from doctor.remedies.packages import move_aside
from doctor.remedies.variables import without_entries
from doctor.snapshot.model import Snapshot
from doctor.snapshot.python import ImportLocation
from doctor.symptoms.extension import MISSING_EXTENSION
from doctor.symptoms.imports import MISSING_VLLM

cause = Cause(
    "source-shadowing",
    __doc__,
    order=20,
    tags=Tag.BREAKS_IMPORT | Tag.BREAKS_EXTENSION,
    priority=Priority.SHADOWED_MODULE,
    stage="import",
)

_ELSEWHERE = Remedy(
    "Start vLLM from another directory, and take the checkout off PYTHONPATH. To run the checkout "
    "itself, build it first"
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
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


@cause.signature(
    "'vllm' (unknown location)",
    "'vllm' is not a package",
    "module 'vllm' has no attribute",
    "partially initialized module 'vllm'",
    "from 'vllm'",
    example="ImportError: cannot import name 'LLM' from 'vllm' (unknown location)",
)
def _another_module(ctx: MatchContext) -> Match | None:
    path = ctx.find(r"\((\S*vllm(?:\.py|/__init__\.py))\)") or ""
    scripts = [p for p in (path, *(f.path for f in ctx.entry.frames)) if p.endswith("/vllm.py")]
    if (scripts and "-packages" not in scripts[0]) or ctx.has("is not a package"):
        title = f"{scripts[0] if scripts else 'A file named vllm.py'} hides the installed vLLM"
        return Match(title, Remedy("Rename that file"))
    # Every release has these, and a folder that is taken for a namespace package has nothing.
    if ctx.has("unknown location") or ctx.find(r"'vllm' has no attribute '(__version__|LLM)'"):
        return Match("A folder named vllm hides the installed vLLM", _ELSEWHERE)

    if not path and ctx.find(r"name '(LLM|SamplingParams)' from partially"):
        title = "The vllm that is imported imports itself, as a script named vllm.py does"
        return Match(title, Remedy("Rename your own vllm.py, or vllm folder"))
    return None


@cause.signature(
    "No module named 'vllm.", example="ModuleNotFoundError: No module named 'vllm.engine'"
)
def _no_python_package(ctx: MatchContext) -> Match | None:
    if not ctx.find(r"named 'vllm\.(entrypoints|engine|model_executor)'"):
        return None
    return Match("A folder named vllm hides the installed vLLM", _ELSEWHERE)


@cause.symptom(
    MISSING_EXTENSION,
    "checkout",
    example="ModuleNotFoundError: No module named 'vllm._C'",
    example_frame="/src/vllm/vllm/platforms/cuda.py:<module>",
)
def _unbuilt_checkout(ctx: MatchContext, clue: Clue[str]) -> Match:
    title = f"vLLM is imported from {clue.name or 'a source tree'}, which has no compiled modules"
    return Match(title, _ELSEWHERE)


@cause.symptom(
    MISSING_VLLM,
    "checkout",
    example="PackageNotFoundError: No package metadata was found for vllm",
    example_frame="/src/vllm/vllm/platforms/__init__.py:<module>",
)
def _uninstalled_checkout(ctx: MatchContext, clue: Clue[str]) -> Match:
    remedy = Remedy("Start from another directory, or install the checkout")
    return Match(f"vLLM is imported from {clue.name}, which is not installed", remedy)


def find_second_copy(log: RunText, failures: list[MatchContext]) -> Finding | None:
    """Look for a run where one process imports the installed vLLM, and another a checkout."""
    # Only the registry starts a helper. Any other installed vLLM may be from somebody else's log.
    starters = (f.path for f in log.frames if f.path.endswith("/registry.py"))
    installed = next(filter(is_installed_vllm, starters), None)
    for ctx in failures if installed else ():
        if installed and (checkout := checkout_imported(ctx)):
            lines = (
                f"One process runs {installed.rpartition('-packages/vllm/')[0]}-packages/vllm",
                f"The one that failed imports {checkout}/vllm",
                "vLLM starts helpers with python -m, which tries the working directory first",
                ctx.quote,
            )
            title = f"The checkout in {checkout} hides the installed vLLM"
            return cause.label(Finding(Severity.ERROR, title, lines, _ELSEWHERE))
    return None


def checkout_imported(ctx: MatchContext) -> str | None:
    """The checkout whose vLLM was being imported when this error was raised."""
    # The first frame may be a script that was run by its path, and hides nothing.
    imported = [f.path for f in ctx.entry.frames[1:] if f.function == "<module>"]
    paths = [*imported, *re.findall(r"/\S+\.so\b", ctx.entry.text)]
    return next(filter(None, map(checkout_of, paths)), None)


def _unhide(snapshot: Snapshot, landing: ImportLocation) -> Remedy:
    interpreter = snapshot.interpreter.require()
    if landing.via == "working directory":
        elsewhere = interpreter.prefix if interpreter.prefix != snapshot.cwd.value else "/"
        summary = "Start vLLM from another directory"
        if satisfies(interpreter.version, ">=3.11"):
            summary += ", or stay and set PYTHONSAFEPATH=1"
        return Remedy(summary, [Run(("cd", elsewhere))])
    if landing.via == "PYTHONPATH":
        summary = f"Take {landing.entry} off PYTHONPATH"
        return without_entries(snapshot, "PYTHONPATH", landing.entry.__eq__, summary)
    if landing.via == "editable":
        return Remedy("Remove the editable install's `__editable__*vllm*.pth` from site-packages")
    path = f"{landing.entry}/vllm" if landing.kind != "module" else landing.path
    if landing.entry.endswith(("site-packages", "dist-packages")) or landing.via != "import path":
        return Remedy("Move it out of the way", [move_aside(path, with_undo=True)])
    return Remedy(f"Remove {landing.entry} from the .pth file in site-packages that lists it")
