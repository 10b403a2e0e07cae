"""vLLM's extensions were built for another torch than the installed one.

torch's C++ interface changes with every release, and with its choice of string ABI.
Installing another package often swaps torch without a word. The first error shown is
frequently torchvision's, which breaks for the same reason. Between torch 2.8 and 2.9 every
symbol may be found, and loading the extension aborts.

Seen as: `_C.abi3.so: undefined symbol: _ZN5torch...`,
`operator torchvision::nms does not exist`, `std::bad_alloc`
Remedy: install the torch that vLLM pins, or rebuild a vLLM that was built from source.
Source: the extensions' own symbol tables, and vLLM's metadata.
"""

from collections.abc import Iterator

from doctor.analysis.link_faults import faults_of, file_name, short_path, worst
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import installed_if_known, public_version, satisfies
from doctor.analysis.stack import describe_vllm, vllm_is_shadowed
from doctor.analysis.torch_abi import (
    abi_mismatch_evidence,
    abi_mismatch_title,
    layout_change,
    pinned_torch,
)
from doctor.causes.packages import source_shadowing, torch_cpu_build
from doctor.findings import Cause, Clue, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy, RunDoctor
from doctor.remedies.torch import restore_torch
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import main_extensions
from doctor.symptoms.loader import MISSING_LIBRARY, UNDEFINED_SYMBOL

cause = Cause(
    "torch-abi-mismatch",
    __doc__,
    order=80,
    tags=Tag.FIXED_BY_PACKAGES
    | Tag.FIXED_BY_VLLM_WHEEL
    | Tag.STOPS_CONTAINER
    | Tag.WRONG_TORCH
    | Tag.BREAKS_IMPORT
    | Tag.BREAKS_EXTENSION,
)

_STABLE_TORCH_ABI = ">=0.24.0.dev0"


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    faults, aborts = faults_of(snapshot, "torch-abi"), _aborts_on_loading(snapshot)
    if faults or aborts:
        yield Finding(
            Severity.ERROR if aborts else worst(faults),
            abi_mismatch_title(snapshot, describe_vllm(snapshot), "vllm"),
            (*aborts, *(abi_mismatch_evidence(snapshot, faults, "vllm") if faults else ())),
            restore_torch(snapshot),
            follows=(source_shadowing.cause,) if vllm_is_shadowed(snapshot) else (),
        )


@cause.symptom(
    UNDEFINED_SYMBOL,
    "vllm-abi",
    example="ImportError: vllm/_C.abi3.so: undefined symbol: _ZN5torch3jit11parseSchemaERKSs",
)
@cause.symptom(
    MISSING_LIBRARY,
    "vllm-abi",
    example="ImportError: libtorch_cuda_cu.so: cannot open shared object file",
)
def _built_for_another_torch(ctx: MatchContext, clue: Clue[str]) -> Match:
    what, torch = ctx.this_vllm if clue.user else "An extension", ctx.version_of("torch") or "one"
    advice = "Install the torch that this vLLM pins, or rebuild a vLLM that was built from source"
    return Match(
        f"{what} was built for another torch than the installed {torch}",
        Remedy(advice, [RunDoctor("check")]),
        clue.evidence,
        Role.FATAL if clue.user and ctx.says("vllm._C", "vllm/_C") else None,
        follows=(torch_cpu_build.cause,),
    )


@cause.signature(
    "std::bad_alloc",
    example="torch==2.9.1\nvllm==0.10.2\nterminate called after throwing 'std::bad_alloc'",
    priority=Priority.HOST,
)
def _abort(ctx: MatchContext) -> Match | None:
    if ctx.entry.stage == "serving" or not (release := layout_change(ctx.snapshot)):
        return None
    return Match(
        f"The extensions of {ctx.this_vllm} abort with this torch",
        restore_torch(ctx.snapshot),
        (f"torch {release} changed how operators are registered",),
    )


def check_pasted_report(snapshot: Snapshot) -> list[Finding]:
    """Compare torch with vLLM's pin. With no files to read, only versions tell of a mismatch."""
    vllm, torch = installed_if_known(snapshot).get("vllm"), snapshot.torch.value
    if not (vllm and torch) or satisfies(vllm.version, _STABLE_TORCH_ABI):
        return []
    pin = pinned_torch(snapshot)
    if not pin or public_version(torch.version).split(".")[:2] == pin.split(".")[:2]:
        return []
    title = f"vLLM {vllm.version} was built for torch {pin}, but {torch.version} is installed"
    lines = ("Its extensions will not load, unless it was compiled from source with this torch",)
    return [cause.label(Finding(Severity.WARNING, title, lines, restore_torch(snapshot)))]


def _aborts_on_loading(snapshot: Snapshot) -> list[str]:
    release = layout_change(snapshot)
    if not release or vllm_is_shadowed(snapshot):
        return []
    # torch's stable interface hides such changes.
    exposed = [name for name in main_extensions(snapshot.vllm.value) if "stable" not in name]
    passed = {trial.subject for trial in snapshot.trials.value or () if trial.outcome == "passed"}
    return [
        f"{short_path(binary.path)} finds its symbols, but aborts with std::bad_alloc: "
        f"torch {release} changed how operators are registered"
        for binary in snapshot.linkage.require().binaries
        if binary.role == "vllm" and binary.loads and binary.path not in passed
        if file_name(binary.path).partition(".")[0] in exposed
    ]
