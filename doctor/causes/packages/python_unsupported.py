"""This Python is outside the range that vLLM or torch was made for.

Seen as: `requires a different Python`, `No module named 'torch._C'`
Remedy: rebuild the venv on a Python that it supports.
Source: `Requires-Python` in vLLM's metadata, and the names of the compiled modules.
"""

import re
from collections.abc import Iterator

from doctor.analysis.link_faults import evidence, known_faults_of
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import satisfies, vllm_distribution
from doctor.data.cuda import RECOMMENDED_PYTHON
from doctor.findings import Cause, Clue, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Fix, InstallVllm, Remedy, RunDoctor
from doctor.snapshot.model import Snapshot
from doctor.snapshot.release import ChosenRelease
from doctor.symptoms.imports import FAILED_IMPORT
from doctor.symptoms.installers import NO_CANDIDATE_CUES
from doctor.symptoms.loader import UNDEFINED_SYMBOL

cause = Cause(
    "python-unsupported",
    __doc__,
    order=40,
    tags=Tag.DEPENDS_ON_RELEASE
    | Tag.FIXED_BY_PACKAGES
    | Tag.FIXED_BY_REINSTALL
    | Tag.BREAKS_IMPORT,
    priority=Priority.WHEEL_TAG,
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    if release := snapshot.published:
        yield from _of_a_release(snapshot, release)
        return
    version = snapshot.interpreter.require().version
    vllm, torch = vllm_distribution(snapshot), snapshot.torch.value
    lines = []
    if vllm.requires_python and _excludes(vllm.requires_python, version):
        lines.append(f"vLLM's metadata requires Python {vllm.requires_python}")
    if torch and torch.foreign_module:
        lines.append(f"torch/{torch.foreign_module} was built for another Python")
    lines += evidence(known_faults_of(snapshot, "python-abi"))
    if lines:
        choices = (RECOMMENDED_PYTHON, "3.13", "3.11", "3.14", "3.10")
        allowed = [c for c in choices if not _excludes(vllm.requires_python or "", f"{c}.0")]
        python = allowed[0] if allowed else RECOMMENDED_PYTHON
        yield Finding(
            Severity.ERROR,
            f"This install of vLLM {vllm.version} does not support Python {version}",
            tuple(lines),
            Remedy(f"Install it on Python {python}", [Fix(("--python-version", python))]),
        )


@cause.signature(
    "requires a different Python",
    "with a matching Python",
    "does not satisfy Python",
    "Cannot install on Python version",
    "_guard_py_ver()",
    "newer than PyO3's maximum supported version",
    "only has wheels with the following Python",
    example="ERROR: Package 'vllm' requires a different Python: 3.8.10 not in '>=3.9'",
)
def _other_python(ctx: MatchContext) -> Match:
    tag, python = re.search(r"`cp3(\d+)`", ctx.text), ctx.snapshot.interpreter.value
    version = (
        ctx.find(r"(?:different Python:|(?:Python|interpreter) version|CPython) \(?(3(?:\.\d+)+)")
        or (tag and f"3.{tag[1]}")
        or (python and python.version)
    )
    which = f"Python {version}" if version else "This Python"
    advice = f"Install vLLM on another Python, such as {RECOMMENDED_PYTHON}"
    return Match(
        f"{which} is not one that vLLM and its dependencies support",
        Remedy(advice, [InstallVllm()]),
    )


@cause.signature(
    "require a different python version",
    example="ERROR: Ignored versions that require a different python version (from versions: none)",
    role=Role.GENERIC,
)
def _only_for_other_pythons(ctx: MatchContext) -> Match | None:
    """pip lists these beside any failure, so they count only if they hold what was wanted."""
    named = r"(?:found for|the requirement) [\w.\[\]-]+[=>~]=([\w.]+)"
    wanted = ctx.log.find(named, *NO_CANDIDATE_CUES)
    none_at_all = ctx.log.has("from versions: none")
    is_among = wanted and re.search(rf"\b{re.escape(wanted)}\S* Requires-Python", ctx.text)
    return _other_python(ctx) if none_at_all or is_among else None


@cause.signature(
    "unsupported operand type(s) for |: '",
    "'type' object is not subscriptable",
    "'array.array' is not subscriptable",
    "'ABCMeta' object is not subscriptable",
    "is not supported on Python 3.",
    "not yet supported for torch.compile",
    "dataclass() got an unexpected keyword",
    "zip() takes no keyword arguments",
    example="TypeError: 'type' object is not subscriptable",
    priority=Priority.IMPORT,
)
def _newer_syntax(ctx: MatchContext) -> Match | None:
    if ctx.says("for |") and not ctx.says("'type'", "GenericAlias", "Meta'"):
        return None
    return _other_python(ctx)


@cause.symptom(
    FAILED_IMPORT, "python", example="ImportError: cannot import name 'Self' from 'typing'"
)
def _older_standard_library(ctx: MatchContext, clue: Clue[str]) -> Match:
    return _other_python(ctx)


@cause.symptom(
    UNDEFINED_SYMBOL, "python", example="ImportError: a.so: undefined symbol: PyObject_Vectorcall"
)
def _other_python_abi(ctx: MatchContext, clue: Clue[str]) -> Match:
    title = f"{clue.user} was built for another version of Python"
    return Match(title, Remedy("Reinstall it", [RunDoctor("fix")]))


def _of_a_release(snapshot: Snapshot, release: ChosenRelease) -> Iterator[Finding]:
    version, allowed = (
        snapshot.interpreter.require().version,
        vllm_distribution(snapshot).requires_python,
    )
    is_excluded = bool(allowed and _excludes(allowed, version))
    pythons = release.wheels.value.pythons if release.wheels.value else ()
    minor = ".".join(version.split(".")[:2])
    # The release table starts at 3.9.
    if is_excluded or (release.wheels.require() and minor not in (*pythons, "3.8")):
        lines = [f"Its metadata requires Python {allowed}"] if is_excluded else []
        lines += (
            [f"It has wheels, with all that it pins, for {', '.join(pythons)}"] if pythons else []
        )
        python = RECOMMENDED_PYTHON if RECOMMENDED_PYTHON in pythons else "".join(pythons[-1:])
        yield Finding(
            Severity.error_if(is_excluded),
            f"vLLM {release.version} {'does not support' if is_excluded else 'lacks wheels for'} "
            f"Python {version}",
            tuple(lines),
            Remedy(
                f"Install it in a new venv on {f'Python {python}' if python else 'such a Python'}"
            ),
        )


def _excludes(specifier: str, version: str) -> bool:
    try:
        return satisfies(version, specifier) is False
    except ValueError:
        return False
