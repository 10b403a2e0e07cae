"""A wrong or stale copy of a library is loaded ahead of the one that is needed.

A CUDA toolkit on `LD_LIBRARY_PATH` is no fault by itself: torch's RPATH outranks it, and
torch 2.6 and later preload nvJitLink. It is one when the copy that wins lacks something.
A copy that wins and lacks nothing, such as an NCCL in `LD_PRELOAD`, earns only a note.

Seen as: `undefined symbol: __nvJitLinkComplete_12_4, version libnvJitLink.so.12`
Remedy: let the wheel's copy win.
Source: glibc's search order, and `_load_global_deps` in the installed torch.
"""

from collections.abc import Iterator

from doctor.analysis.link_faults import (
    better_copy,
    evidence,
    faults_of,
    file_name,
    grouped,
    short_path,
    worst,
)
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import overwritten_wheels, vllm_dependency_names
from doctor.analysis.torch_abi import torch_is_off_pin
from doctor.causes.binaries import torch_abi_mismatch
from doctor.findings import Cause, Clue, Finding, Match, Priority, Severity, Tag
from doctor.remedies.actions import Remedy, RunDoctor
from doctor.remedies.packages import reinstall_nvidia_wheels
from doctor.remedies.torch import restore_nvidia_wheels
from doctor.remedies.variables import with_first, without_entries
from doctor.snapshot.linkage import Library
from doctor.snapshot.model import Snapshot
from doctor.symptoms.loader import UNDEFINED_SYMBOL

cause = Cause(
    "library-shadowing",
    __doc__,
    order=110,
    tags=Tag.BREAKS_IMPORT | Tag.BREAKS_EXTENSION,
    priority=Priority.UNDEFINED_SYMBOL,
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    by_library = grouped(faults_of(snapshot, "stale-library"), lambda fault: fault.library)
    for path, faults in by_library.items():
        library = _loaded(snapshot, path) or Library(file_name(path), path, "the search path")
        better = better_copy(faults) or library.wheel_copy
        first, *others = evidence(faults)
        lines = [first, f"The loader takes {short_path(path)}, found through {library.found_by}"]
        if better:
            lines.append(f"The right copy is {better}")
        # A torch brings the NVIDIA wheels of its own day.
        came_with_torch = (library.package or "").startswith("nvidia-")
        yield Finding(
            worst(faults),
            f"A stale {library.name} is loaded"
            + (f", from {path.rpartition('/')[0]}" if not library.package else ""),
            (*lines, *others),
            _let_the_right_one_win(snapshot, library, better),
            follows=(Tag.WRONG_TORCH,) if came_with_torch and torch_is_off_pin(snapshot) else (),
        )
    for library in snapshot.linkage.require().libraries:
        if library.wheel_copy and library.path not in by_library:
            yield Finding(
                Severity.INFO,
                f"{library.path} is loaded in place of the wheel's {library.name}",
                (f"It is found through {library.found_by}, and has every symbol that is needed",),
                Remedy("Nothing to do, if that is what you meant"),
                follows=(torch_abi_mismatch.cause,),
            )


@cause.symptom(
    UNDEFINED_SYMBOL,
    "cuda",
    "libtorch",
    example="ImportError: libtorch_cuda.so: undefined symbol: ncclCommSplit",
)
def _missing_symbol(ctx: MatchContext, clue: Clue[str]) -> Match:
    return _shadowed(clue.name, *clue.evidence)


@cause.signature(
    "cuDNN version incompatibility",
    "CUDNN_STATUS_SUBLIBRARY_V",
    example="RuntimeError: cuDNN version incompatibility",
)
def _other_cudnn(_: MatchContext) -> Match:
    return _shadowed("libcudnn", "The parts of cuDNN that were loaded are of different versions")


@cause.signature(
    "Invalid config blocking attribute value",
    example="NCCL WARN Invalid config blocking attribute value -2147483648",
)
def _other_nccl(_: MatchContext) -> Match:
    return _shadowed("libnccl", "This NCCL does not understand the settings that torch passes it")


def _shadowed(library: str, evidence: str) -> Match:
    return Match(
        f"Another {library} is loaded than the one that torch came with",
        Remedy(
            "Launch without the system's CUDA folders on LD_LIBRARY_PATH and LD_PRELOAD. If that "
            "does not help, another package has replaced torch's NVIDIA wheel",
            [RunDoctor("check")],
        ),
        (evidence,),
    )


def _let_the_right_one_win(snapshot: Snapshot, library: Library, better: str | None) -> Remedy:
    folder = library.path.rpartition("/")[0]
    for wheel, file in overwritten_wheels(snapshot).items():
        if file.path.rpartition("/")[0] == folder and wheel in vllm_dependency_names(snapshot):
            return reinstall_nvidia_wheels(snapshot, wheel)
    if library.found_by == "LD_PRELOAD":
        summary = f"Take {library.path} out of LD_PRELOAD"
        names = (file_name(library.path), library.name)
        return without_entries(snapshot, "LD_PRELOAD", lambda p: file_name(p) in names, summary)
    if better and library.found_by != "RPATH":
        summary = "Put the folder of the right copy first"
        return with_first(snapshot, "LD_LIBRARY_PATH", better.rpartition("/")[0], summary)
    if better:
        return with_first(snapshot, "LD_PRELOAD", better, "Load the right copy first")
    summary = f"Take {folder} off LD_LIBRARY_PATH"
    remedy = without_entries(snapshot, "LD_LIBRARY_PATH", folder.__eq__, summary)
    on_the_path = remedy.env["LD_LIBRARY_PATH"] != snapshot.env.require().get("LD_LIBRARY_PATH", "")
    return remedy if on_the_path and not library.package else restore_nvidia_wheels(snapshot)


def _loaded(snapshot: Snapshot, path: str) -> Library | None:
    return next((x for x in snapshot.linkage.require().libraries if x.path == path), None)
