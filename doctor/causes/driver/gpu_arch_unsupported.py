"""torch, vLLM or a companion has no kernels for this GPU.

Each file is judged by its general kernels, and by whether vLLM would use it on this GPU.
Kernels that serve other GPUs by design, such as FlashAttention 2 on a T4, are no fault.

Seen as: `no kernel image is available for execution on the device`, `is not compatible
with the current PyTorch installation`
Remedy: a release whose wheels cover the GPU, or another GPU.
Source: the fat binaries in the installed files.
"""

import re
from collections.abc import Iterator

from doctor.analysis.kernel_fit import Obstacle
from doctor.analysis.kernel_reach import reach
from doctor.analysis.kernels import (
    blocked_gpus,
    describe_gpu,
    describe_kernel_file,
    require_all_read,
)
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.options import states_a_limit
from doctor.analysis.logs.refusals import refusal_of
from doctor.analysis.packages import installed, requirement_of, satisfies
from doctor.analysis.releases import as_requirements, in_index
from doctor.analysis.stack import describe_vllm
from doctor.causes.binaries import torch_abi_mismatch
from doctor.data.cuda import LEAST_TOOLKIT
from doctor.data.release_index.launch import having
from doctor.findings import Cause, Finding, Match, Priority, Role, Tag
from doctor.remedies.actions import InstallVllm, Remedy, RunDoctor, SetFlag
from doctor.remedies.attention import portable_backend
from doctor.remedies.gpus import use_supported_gpus
from doctor.remedies.refusals import change_options
from doctor.remedies.releases import is_another_release, offer
from doctor.remedies.torch import restore_torch
from doctor.snapshot.cuda import dotted, major_minor
from doctor.snapshot.kernels import KernelFile, KernelSet
from doctor.snapshot.machine import Gpu
from doctor.snapshot.model import Snapshot

cause = Cause(
    "gpu-arch-unsupported",
    __doc__,
    order=290,
    tags=Tag.DEPENDS_ON_RELEASE
    | Tag.INCOMPATIBLE_MACHINE
    | Tag.STOPS_CONTAINER
    | Tag.BREAKS_CUDA
    | Tag.ASSUMES_WHEEL,
    priority=Priority.OLD_DRIVER,
)
_GENERATION = re.compile(r"(?i)\b(?:sm[_ ]?\d\d|gfx\d{3}|compute capabilit|ampere|hopper)")


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu, severity, found in blocked_gpus(snapshot, "no-kernels"):
        files = [obstacle.file for obstacle in found if obstacle.file]
        lines = [
            f"{describe_kernel_file(obstacle.file)} has code only for {_code(obstacle.sets[0])}"
            for obstacle in found
            if obstacle.file
        ]
        if not found[0].fatal:
            lines[:0] = reach(snapshot, gpu, found)
        wrong_torch = files[0].package == "torch" and _torch_is_not_vllms(snapshot)
        yield Finding(
            severity,
            f"{_owner(snapshot, files[0])} has no kernels for the {describe_gpu(gpu)}",
            tuple(lines),
            use_supported_gpus(snapshot, found)
            or (restore_torch(snapshot) if wrong_torch else _for_this_gpu(snapshot, gpu, found)),
            follows=(torch_abi_mismatch.cause,) if wrong_torch else (),
            subject=gpu.name,
        )
    require_all_read(snapshot)


@cause.signature(
    "is only supported on Ampere",
    "only supports Ampere GPUs or newer",
    "compute capability not supported",
    "Sinks are only supported in FlashAttention 3",
    "your GPU has capability",
    example="RuntimeError: FlashAttention only supports Ampere GPUs or newer.",
)
def _other_backend(ctx: MatchContext) -> Match | None:
    """Kernels of another kind say the same, and so does xFormers of a GPU that is too new."""
    of_attention = ctx.has("attention", "attn", "backend") or ctx.within("attention", "attn")
    if not of_attention or ctx.has("(too new)", "No valid attention backend"):
        return None
    refusal = refusal_of(ctx)
    release = in_index(ctx.version_of("vllm")) or (refusal.version if refusal else None)
    return Match(
        "The attention backend in use does not run on this GPU",
        portable_backend(release, is_mla=ctx.has("MLA") or ctx.within("/mla", innermost=3)),
        refusal.evidence if refusal else (),
    )


@cause.inference(
    example="NotImplementedError: DeepGEMM MegaMoE requires SM100 GPUs.",
    role=Role.GENERIC,
)
def _refused_for_its_capability(ctx: MatchContext) -> Match | None:
    refusal = refusal_of(ctx)
    if not refusal or refusal.site.subject != "capability" or "quantiz" in refusal.site.module:
        return None
    if "attention" in refusal.site.module or "attn" in refusal.site.module:
        remedy = portable_backend(refusal.version, is_mla="mla" in refusal.site.module)
        return Match(
            "The attention backend in use does not run on this GPU", remedy, refusal.evidence
        )
    title = f"{ctx.this_vllm} refuses a feature of this launch for the GPU's compute capability"
    return Match(title, change_options(ctx, refusal, refusal.site.options), refusal.evidence)


@cause.signature(
    "flash-attention/hopper/",
    example="CUDA error (xformers/flash-attention/hopper/flash_fwd.h:188): invalid argument",
)
def _hopper_kernel(ctx: MatchContext) -> Match | None:
    """xFormers up to 0.0.32 chooses FlashAttention 3 on any GPU from Hopper on."""
    if not (ctx.has("xformers") and ctx.has("invalid argument", "no kernel image")):
        return None
    flag = "--mm-encoder-attn-backend"
    release = in_index(ctx.version_of("vllm"))
    having_it = having("spellings", flag)
    return Match(
        "xFormers ran a kernel that is for Hopper GPUs alone, and this GPU refused it",
        Remedy(
            f"Keep xFormers out of the vision encoder. {flag} is in {as_requirements(having_it)}",
            [SetFlag(flag, "TORCH_SDPA")] if not release or release in having_it else [],
        ),
    )


@cause.inference(example="RuntimeError: zebra_gemm is only supported on sm90 and sm100")
def _limited_to_other_gpus(ctx: MatchContext) -> Match | None:
    """Kernels are written in C++ or belong to other packages, so the index lacks their words."""
    text = ctx.entry.text[:300]
    is_limit = _GENERATION.search(text) and states_a_limit(text) and not refusal_of(ctx)
    return _no_kernels(ctx) if is_limit else None


@cause.signature(
    "envs.VLLM_USE_V1=False",
    example="Compute Capability < 8.0 is not supported by the V1 Engine. envs.VLLM_USE_V1=False",
)
def _program_wants_v1(ctx: MatchContext) -> Match | None:
    if not ctx.log.has("Compute Capability < 8.0 is not supported by the V1"):
        return None
    return Match(
        f"The program builds the V1 engine, which in {ctx.this_vllm} needs compute capability 8.0",
        Remedy("Use a vLLM whose V1 engine runs on older GPUs", [InstallVllm(">=0.10.2")]),
    )


@cause.signature(
    "no kernel image is available",
    "cudaErrorNoKernelImageForDevice",
    "error: invalid device function",
    "requires GPUs with sm75",
    "GPU with PyTorch, please check the",
    "PyTorch install supports CUDA capabilities",
    "is only supported on Ampere",
    "No supported CUDA architectures found",
    "CUDA_ERROR_NO_BINARY_FOR",
    "kernel only supports sm",
    "for GPU arch : gfx",
    "is not compatible with the current PyTorch installation",
    "no longer supports this GPU",
    "only supports Ampere GPUs or newer",
    "too old to be supported by the triton GPU compiler",
    "GPUs with compute capability below",
    "No compiled cutlass_scaled_mm",
    "compute capability not supported",
    "your GPU has capability",
    "Sinks are only supported in FlashAttention 3",
    "Unsupported architecture",
    "Minimum and Maximum cuda capability supported",
    example="RuntimeError: CUDA error: no kernel image is available for execution on the device",
)
def _no_kernels(ctx: MatchContext) -> Match | None:
    if ctx.says("Unsupported architecture") and not ctx.has("gemm", "fmha", ".hpp", ".cu"):
        return None
    log = ctx.log
    sm = log.find(r"capability sm_(\d{2,3})", "capability sm_")
    said = ctx.find(r"capability:? \(?(\d+[.,] ?\d)") or ""
    capability = (int(sm[:-1]), int(sm[-1])) if sm else major_minor(said.replace(", ", "."))
    # Machine code runs on later GPUs of the same major version, of which torch warns all the same.
    highest = major_minor(ctx.find(r"\) - \((\d+\.\d)") or "")
    if capability and highest and capability[0] == highest[0]:
        return None
    listed = log.find(r"capabilities ((?:(?:sm|compute)_\w+ ?)+)", "supports CUDA capabilities")
    gpus = sorted({gpu.name for gpu in ctx.snapshot.gpus.value or ()})
    gpu = f"this GPU (sm_{capability[0]}{capability[1]})" if capability else "this GPU"
    evidence = [f"torch has kernels for {listed}"] if listed else []
    if gpus:
        evidence.append(f"The GPUs are: {', '.join(gpus)}")
    advice = "Use a build of vLLM and torch that covers it: a newer one for a new GPU such as "
    advice += "Blackwell, an older one for Volta or before"
    if least := LEAST_TOOLKIT.get(capability or (0, 0)):
        advice = f"Use a build of vLLM and torch for CUDA {dotted(least)} or newer"
    if ctx.says("requires GPUs with sm75", "No supported CUDA arch"):
        advice += (
            ". FlashInfer also says this of a new GPU that the nvcc in CUDA_HOME is too old for"
        )
    return Match(
        f"The installed kernels do not cover the compute capability of {gpu}",
        Remedy(advice, [RunDoctor("fix")]),
        tuple(evidence),
    )


cause.fixed_signature(
    "out of resource: shared memory",
    example="OutOfResources: out of resource: shared memory, Required: 131072",
    title="A Triton kernel needs more on-chip memory than this GPU has, which is not /dev/shm",
    remedy=Remedy("Choose another attention backend or quantization, or try a newer vLLM"),
)


def _code(kernels: KernelSet) -> str:
    ptx = [f"PTX for sm_{entry.arch}" for entry in kernels.ptx]
    return ", ".join([*(f"sm_{arch}" for arch in kernels.machine_code), *ptx])


def _for_this_gpu(snapshot: Snapshot, gpu: Gpu, found: list[Obstacle]) -> Remedy:
    arch_list = f"TORCH_CUDA_ARCH_LIST={dotted(gpu.capability or (0, 0))}"
    packages = sorted({obstacle.file.package for obstacle in found if obstacle.file})
    # These come with a release of vLLM.
    ours = not {"vllm", "torch", "xformers"}.isdisjoint(packages)
    best = offer(snapshot, InstallVllm()).release if ours else None
    if ours and is_another_release(best, snapshot):
        return Remedy("Install a vLLM that covers this GPU", [InstallVllm()])
    names = " and ".join(packages)
    summary = f"Install a build of {names} for this GPU, or compile one with {arch_list}"
    # With no release to name, its words say which driver would give one.
    none_runs = ours and best is None
    return Remedy(summary, [InstallVllm()] if none_runs else [])


def _owner(snapshot: Snapshot, file: KernelFile) -> str:
    if file.package == "vllm":
        return describe_vllm(snapshot)
    distribution = installed(snapshot).get(file.package)
    return f"{file.package} {distribution.version}" if distribution else file.package


def _torch_is_not_vllms(snapshot: Snapshot) -> bool:
    requirement, torch = requirement_of(snapshot, "vllm", "torch"), installed(snapshot).get("torch")
    return bool(requirement and torch and not satisfies(torch.version, requirement.specifier))
