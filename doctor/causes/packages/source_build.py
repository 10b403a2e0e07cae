"""The installer found no wheel, compiled the package, and failed.

A wheel is passed over when the Python, the glibc or the processor is not one it was made for.

Seen as: `CUDA_HOME is not set`, `Failed building wheel for vllm`
Remedy: install in a new venv, on a Python that has wheels.
Source: pip's and uv's messages, and vLLM's `setup.py`.
"""

from doctor.analysis.logs.context import MatchContext
from doctor.data.cuda import RECOMMENDED_PYTHON
from doctor.findings import Cause, Clue, Match
from doctor.remedies.actions import InstallVllm, Remedy
from doctor.symptoms.installers import BUILD_FAILED_CUES, FAILED_BUILD

cause = Cause("source-build", __doc__, order=210, stage="install")


@cause.symptom(FAILED_BUILD, "other", example="ERROR: Failed building wheel for vllm")
def _failed_build(ctx: MatchContext, clue: Clue[str]) -> Match:
    named = r"(?:wheels? for|editable for|Failed to build) `?((?!installable)[A-Za-z][\w.-]*)"
    package = ctx.log.find(named, *BUILD_FAILED_CUES)
    raised = next((other for other in ctx.log if other.entry.exception), None)
    return Match(
        f"The installer compiled {package or 'a package'} from source, and that failed",
        _remedy(ctx, package),
        (raised.quote,) if raised and raised.index != ctx.index else (),
    )


def _remedy(ctx: MatchContext, package: str | None) -> Remedy:
    if package != "vllm" and ctx.log.has("No module named 'torch'"):
        return Remedy(
            "Its build needs torch, which the installer's own build environment lacks. Install "
            "vLLM first, and then this package with --no-build-isolation"
        )
    if package in ("flash-attn", "flash_attn"):
        return Remedy("Leave it out unless another program needs it: vLLM has its own copy")
    return Remedy(
        "Unless you meant to compile, no wheel fits this Python, glibc or processor. To compile, "
        f"CUDA_HOME must name a CUDA toolkit. Every release has wheels for "
        f"Python {RECOMMENDED_PYTHON}",
        [InstallVllm()],
    )
