"""This is native Windows or macOS, where vLLM has no CUDA build.

Seen as: `No module named 'vllm._C'`, `No module named 'resource'`
Remedy: on Windows, use WSL 2. On macOS, build vLLM for the CPU or use a Linux machine.
Source: the platform check in vLLM's `setup.py`.
"""

from collections.abc import Iterator

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import importer_of
from doctor.findings import Cause, Clue, Finding, Match, Role, Severity, Tag
from doctor.remedies.actions import Remedy
from doctor.snapshot.model import Snapshot
from doctor.symptoms.extension import MISSING_EXTENSION
from doctor.symptoms.imports import FAILED_IMPORT
from doctor.symptoms.installers import FAILED_BUILD, NO_WHEEL

cause = Cause(
    "platform-unsupported", __doc__, order=10, tags=Tag.BREAKS_EXTENSION | Tag.ASSUMES_WHEEL
)

_ON_LINUX = Remedy("Run vLLM in WSL 2 or on a Linux machine")
_NO_LINUX = Remedy("Use Linux, or WSL 2 on Windows. On macOS, build vLLM for the CPU")


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    host = snapshot.host.require()
    if host.platform == "linux":
        return
    advice = {
        "win32": "Install WSL 2 and the Windows NVIDIA driver, then install vLLM inside WSL",
        "darwin": "Build vLLM from source for the CPU, or use a Linux machine with a GPU",
    }
    yield Finding(
        Severity.ERROR,
        f"vLLM's CUDA wheels are for Linux, and this is {host.os}",
        ("Nothing else was examined",),
        Remedy(advice.get(host.platform, "Use a Linux machine")),
    )


@cause.symptom(
    MISSING_EXTENSION,
    "windows",
    example="ModuleNotFoundError: No module named 'vllm._C'",
    example_frame="C:/env/Lib/site-packages/vllm/_custom_ops.py:<module>",
)
def _no_extension(ctx: MatchContext, clue: Clue[str]) -> Match:
    return Match("vLLM has no compiled kernels for Windows", _ON_LINUX)


@cause.symptom(FAILED_IMPORT, "windows", example="ModuleNotFoundError: No module named 'resource'")
def _no_unix_module(ctx: MatchContext, clue: Clue[str]) -> Match:
    return Match("vLLM does not run on Windows", _ON_LINUX)


@cause.symptom(NO_WHEEL, "not-linux", example="RuntimeError: uvloop does not support Windows")
def _no_wheel(ctx: MatchContext, clue: Clue[str]) -> Match:
    return Match(
        "There is no wheel of vLLM or a dependency for this platform and Python", _NO_LINUX
    )


@cause.symptom(FAILED_BUILD, "windows", example="ERROR: Failed building wheel for vllm (win_amd64)")
def _compiled_on_windows(ctx: MatchContext, clue: Clue[str]) -> Match:
    return Match("vLLM has no wheel for Windows, so the installer tried to compile it", _NO_LINUX)


@cause.signature(
    "DLL load failed while importing _C",
    example="ImportError: DLL load failed while importing _C: The procedure could not be found.",
    role=Role.GENERIC,
)
def _extension_on_windows(ctx: MatchContext) -> Match | None:
    """torch has a `_C` too, and does run on Windows."""
    if importer_of(ctx) not in ("", "vllm"):
        return None
    return Match("vLLM publishes no kernels for Windows, and these do not load", _ON_LINUX)
