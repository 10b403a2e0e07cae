"""A CUDA library that torch, vLLM or a companion needs cannot be found.

These libraries come in `nvidia-*` wheels, not with the driver. vLLM's extensions have no
search path and use what torch has loaded, so both must be built for one CUDA major version.

Seen as: `libcudart.so.13: cannot open shared object file`
Remedy: put back the missing wheel, or install torch for vLLM's CUDA.
Source: the libraries' own lists of what they need.
"""

import re
from collections.abc import Iterator

from doctor.analysis.link_faults import Fault, evidence, faults_of, grouped, worst
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import vllm_dependency_names
from doctor.analysis.stack import describe_vllm
from doctor.causes.binaries import torch_abi_mismatch
from doctor.causes.packages import torch_cpu_build
from doctor.findings import Cause, Clue, Finding, Match, Priority, Tag
from doctor.remedies.actions import Remedy, Remove, RunDoctor
from doctor.remedies.packages import reinstall_nvidia_wheels
from doctor.remedies.torch import restore_nvidia_wheels, restore_torch
from doctor.snapshot.linkage import MissingLibrary
from doctor.snapshot.model import Snapshot
from doctor.symptoms.loader import MISSING_LIBRARY

cause = Cause(
    "cuda-runtime-missing",
    __doc__,
    order=120,
    tags=Tag.FIXED_BY_PACKAGES
    | Tag.FIXED_BY_REINSTALL
    | Tag.STOPS_CONTAINER
    | Tag.BREAKS_IMPORT
    | Tag.BREAKS_EXTENSION,
    priority=Priority.MISSING_LIBRARY,
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    torch = snapshot.torch.require()
    missing = faults_of(snapshot, "no-cuda")
    for package, faults in grouped(missing, lambda fault: fault.binary.package).items():
        names = list(dict.fromkeys(fault.library for fault in faults))
        wheel = next(filter(None, (_wheel(fault) for fault in faults)), None)
        built = re.search(r"lib(?:cudart|nvrtc)\.so\.(\d+)", " ".join(names))
        subject = describe_vllm(snapshot) if package == "vllm" else package
        title = f"{subject} needs {', '.join(names)}, which cannot be found"
        if wheel:
            remedy = reinstall_nvidia_wheels(snapshot, wheel)
        elif package == "torch":
            remedy = restore_nvidia_wheels(snapshot)
        elif package == "vllm":
            remedy = restore_torch(snapshot)
        else:
            remedy = _other_build(snapshot, package)
        if built and torch.cuda and int(built[1]) != torch.cuda[0]:
            title = (
                f"{subject} was built for CUDA {built[1]}, but torch brings CUDA {torch.cuda[0]}"
            )
        follows = (torch_abi_mismatch.cause,) if package != "torch" else ()
        yield Finding(worst(faults), title, evidence(faults), remedy, follows)


@cause.symptom(
    MISSING_LIBRARY, "cuda", example="ImportError: libcudart.so.13: cannot open shared object file"
)
def _no_cuda_library(ctx: MatchContext, clue: Clue[str]) -> Match:
    name, user = clue.name, clue.user
    major = re.fullmatch(r"lib(?:cudart|nvrtc|cublas\w*|nvJitLink|cupti)\.so\.(1\d)[.\d]*", name)
    torch = ctx.snapshot.torch.value
    evidence = [f"{name} is part of CUDA {major[1]}"] if major else []
    evidence += (
        [f"torch {torch.version} brings CUDA {torch.cuda[0]}"] if torch and torch.cuda else []
    )
    if user == "torch" or not major:
        advice = "Put back the NVIDIA wheels that torch requires"
    else:
        advice = (
            f"Install builds of torch and {user or 'vLLM'} for the same CUDA: a torch for "
            f"CUDA {major[1]} brings this library. A CUDA toolkit is not needed"
        )
    return Match(
        f"{user or 'A package'} needs {name}, which is not installed",
        Remedy(advice, [RunDoctor("check")]),
        tuple(evidence),
        follows=(torch_cpu_build.cause,),
    )


@cause.signature(
    "Failed to load NCCL library",
    example="ERROR: Failed to load NCCL library from libnccl.so.2",
    in_info=True,
)
def _no_nccl(_: MatchContext) -> Match:
    advice = "Put back torch's nvidia-nccl wheel, or correct VLLM_NCCL_SO_PATH"
    return Match("vLLM cannot load libnccl", Remedy(advice, [RunDoctor("check")]))


def _other_build(snapshot: Snapshot, package: str) -> Remedy:
    summary = f"Install a build of {package} for the CUDA that torch uses"
    if package in vllm_dependency_names(snapshot):
        return Remedy(summary)
    return Remedy(f"{summary}, or remove it: vLLM does not require it", [Remove(package)])


def _wheel(fault: Fault) -> str | None:
    return fault.problem.wheel if isinstance(fault.problem, MissingLibrary) else None
