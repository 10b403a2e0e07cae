"""The compiled extension that vLLM loads at start is not there.

Which one that is differs by release (`_C`, later `_C_stable_libtorch`), so it is read from
the installed source.

Seen as: `No module named 'vllm._C'`
Remedy: reinstall the wheel, or build the checkout.
Source: the imports at the top of `vllm/platforms/cuda.py`.
"""

from collections.abc import Iterator

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.stack import describe_vllm, require_nvidia, vllm_is_shadowed
from doctor.causes.packages import (
    platform_unsupported,
    python_unsupported,
    source_shadowing,
    vllm_missing,
)
from doctor.findings import Cause, Clue, Finding, Match, Role, Severity, Tag
from doctor.remedies.actions import Remedy, RunDoctor
from doctor.remedies.packages import reinstall
from doctor.snapshot.model import Snapshot
from doctor.symptoms.extension import MISSING_EXTENSION, MISSING_OPERATOR

cause = Cause(
    "extension-missing",
    __doc__,
    order=60,
    tags=Tag.FIXED_BY_PACKAGES | Tag.FIXED_BY_VLLM_WHEEL | Tag.STOPS_CONTAINER | Tag.BREAKS_IMPORT,
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    vllm = snapshot.vllm.require()
    require_nvidia(snapshot)
    present = {path.partition(".")[0] for path in vllm.extensions}
    missing = [name for name in vllm.required_extensions if name not in present]
    if missing:
        lines = [f"vllm/platforms/cuda.py imports vllm.{name}" for name in missing]
        lines.append(f"{vllm.path} has no such module for this Python")
        lines += [f"{name} was built for another Python" for name in vllm.foreign_extensions]
        follows = (vllm_missing.cause, python_unsupported.cause)
        yield Finding(
            Severity.ERROR,
            f"{describe_vllm(snapshot)} lacks its compiled extension {', '.join(missing)}",
            tuple(lines),
            reinstall(snapshot, "vllm"),
            follows=(source_shadowing.cause, *follows) if vllm_is_shadowed(snapshot) else follows,
        )


@cause.symptom(MISSING_EXTENSION, "wheel", example="ModuleNotFoundError: No module named 'vllm._C'")
def _no_module(ctx: MatchContext, clue: Clue[str]) -> Match:
    advice = "Leave any checkout of vLLM. If that does not help, reinstall the wheel"
    return Match(
        "The vLLM that is imported has no compiled extension",
        Remedy(advice, [RunDoctor("check")]),
        follows=(source_shadowing.cause, platform_unsupported.cause),
    )


@cause.symptom(
    MISSING_OPERATOR,
    "unloaded",
    "unclear",
    example="AttributeError: '_OpNamespace' '_C' object has no attribute 'rms_norm'",
)
def _not_loaded(ctx: MatchContext, clue: Clue[str]) -> Match:
    doubt = ", or is from another build" if clue.kind == "unclear" else ""
    return Match(
        f"vLLM's extension was not loaded{doubt}, so there is no {clue.name}",
        Remedy("Reinstall the wheel, or rebuild the checkout", [RunDoctor("check")]),
        role=Role.GENERIC,
        follows=(Tag.BREAKS_EXTENSION,),
    )
