"""Whether the installed kernels run on these GPUs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from doctor.analysis.cache import per_snapshot
from doctor.analysis.driver import require_the_drivers_own_libcuda
from doctor.analysis.gpus import launch_size, visible_gpus
from doctor.analysis.kernel_fit import KernelStack, Obstacle, ObstacleKind, obstacles, purpose_of
from doctor.analysis.link_faults import short_path
from doctor.analysis.packages import installed, public_version, requirement_of, satisfies
from doctor.analysis.stack import cuda_major_needed, describe_vllm, require_nvidia
from doctor.data.kernels import CUDA_OF_PTX, DRIVER_BRANCH_OF_CUDA, XFORMERS_BY_DEFAULT
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.environments import new_venv, recommended
from doctor.remedies.torch import restore_torch
from doctor.remedies.variables import only_these_gpus
from doctor.rules.rule import rule
from doctor.snapshot.cuda import dotted
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.kernels import KernelFile, KernelSet
from doctor.snapshot.machine import Gpu
from doctor.snapshot.model import Snapshot


class _Blocked(NamedTuple):
    gpu: Gpu
    severity: Severity
    obstacles: list[Obstacle]


@rule("gpu-arch-unsupported")
def gpu_arch_unsupported(snapshot: Snapshot) -> Iterator[Finding]:
    """torch, vLLM or a companion has no kernels for this GPU.

    Each file is judged by its general kernels, and by whether vLLM would use it on this GPU.
    Kernels that serve other GPUs by design, such as FlashAttention 2 on a T4, are no fault.

    Seen as: `no kernel image is available for execution on the device`, `is not compatible
    with the current PyTorch installation`
    Remedy: a release whose wheels cover the GPU, or another GPU.
    Source: the fat binaries in the installed files.
    """
    for gpu, severity, found in _blocked(snapshot, "gpu-arch-unsupported"):
        files = [obstacle.file for obstacle in found if obstacle.file]
        lines = [
            f"{_named(obstacle.file)} has code only for {_code(obstacle.sets[0])}"
            for obstacle in found
            if obstacle.file
        ]
        wrong_torch = files[0].package == "torch" and _torch_is_not_vllms(snapshot)
        yield Finding(
            severity,
            f"{_owner(snapshot, files[0])} has no kernels for the {_described(gpu)}",
            tuple(lines),
            _other_gpus(snapshot, found)
            or (restore_torch(snapshot) if wrong_torch else _for_this_gpu(snapshot, gpu, found)),
            follows=("torch-abi-mismatch",) * wrong_torch,
            subject=gpu.name,
        )
    _require_all_read(snapshot)


@rule("ptx-too-new")
def ptx_too_new(snapshot: Snapshot) -> Iterator[Finding]:
    """Kernels reach this GPU only as PTX, which this driver is too old to compile.

    PTX is compiled by the driver on first use, and a driver knows no PTX newer than its own
    CUDA. That is the wheel's CUDA, which may be newer than torch's. It is an error if every
    model needs those kernels, and a warning if only some do.

    Seen as: `the provided PTX was compiled with an unsupported toolchain`
    Remedy: a release built with an older CUDA, or a newer driver.
    Source: https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html
    """
    blocked = list(_blocked(snapshot, "ptx-too-new"))
    driver = snapshot.driver.require()
    if driver.cuda is None:
        raise NotKnown(f"driver {driver.version} does not say which CUDA it implements")
    if blocked:
        require_the_drivers_own_libcuda(snapshot)
    for gpu, severity, found in blocked:
        ptx = max(obstacle.ptx or (0, 0) for obstacle in found)
        cuda = CUDA_OF_PTX.get(ptx)
        needs = f"CUDA {dotted(cuda)}" if cuda else "a newer CUDA"
        yield Finding(
            severity,
            f"{'Needed' if found[0].fatal else 'Some'} kernels reach the {_described(gpu)} only as "
            f"PTX for {needs}, and driver {driver.version} stops at CUDA {dotted(driver.cuda)}",
            tuple(_only_as_ptx(obstacle) for obstacle in found),
            _other_gpus(snapshot, found) or _for_this_driver(snapshot, cuda, found),
            follows=("driver-too-old", "gpu-arch-unsupported"),
            subject=gpu.name,
        )
    for _, _, found in _blocked(snapshot, "ptx-unknown"):
        version = dotted(found[0].ptx or (0, 0))
        raise NotKnown(f"PTX {version} and this driver are newer than vllm-doctor knows")
    _require_all_read(snapshot)


def marlin_is_blocked(snapshot: Snapshot, gpu: Gpu) -> bool:
    return any(o.cause == "ptx-too-new" and _is_marlin(o) for o in _obstacles(snapshot)[gpu])


def _is_marlin(obstacle: Obstacle) -> bool:
    """The kernels that vLLM's CMakeLists.txt builds as `8.0+PTX`."""
    in_vllm = obstacle.file is not None and obstacle.file.package == "vllm"
    archs = {ptx.arch for kernels in obstacle.sets for ptx in kernels.ptx}
    return in_vllm and not obstacle.general and "80" in archs


@per_snapshot
def _obstacles(snapshot: Snapshot) -> dict[Gpu, list[Obstacle]]:
    require_nvidia(snapshot)
    gpus = visible_gpus(snapshot)
    if not gpus:
        raise NotKnown("no GPU is visible")
    # vLLM uses xFormers only in the releases that require it.
    files = [
        file
        for file in snapshot.kernel_files.require()
        if file.package != "xformers" or requirement_of(snapshot, "vllm", "xformers")
    ]
    vllm = installed(snapshot).get("vllm")
    xformers = bool(vllm and satisfies(vllm.version, XFORMERS_BY_DEFAULT))
    stack = KernelStack(
        cuda_major_needed(snapshot), files, not _attention_was_chosen(snapshot), xformers
    )
    driver = snapshot.driver.require().cuda
    by_capability = {}
    for gpu in gpus:
        if gpu.capability is None:
            raise NotKnown(f"the driver does not tell the compute capability of GPU {gpu.index}")
        if gpu.capability not in by_capability:
            by_capability[gpu.capability] = obstacles(stack, driver, gpu.capability)
    return {gpu: by_capability[gpu.capability] for gpu in gpus if gpu.capability}


def _blocked(snapshot: Snapshot, cause: ObstacleKind) -> Iterator[_Blocked]:
    """One for each kind of GPU. A launch takes the first GPUs, so only those can stop it."""
    seen = set()
    for position, (gpu, found) in enumerate(_obstacles(snapshot).items()):
        ours = [obstacle for obstacle in found if obstacle.cause == cause]
        if ours and gpu.capability not in seen:
            seen.add(gpu.capability)
            taken = position < launch_size(snapshot)
            yield _Blocked(gpu, Severity.error_if(taken and ours[0].fatal), ours)


def _attention_was_chosen(snapshot: Snapshot) -> bool:
    launch, vllm = snapshot.launch.value, snapshot.vllm_variables.value or ()
    chosen = launch.attention_backend if launch else None
    if any(variable.name == "VLLM_ATTENTION_BACKEND" and variable.known for variable in vllm):
        chosen = chosen or snapshot.env.require().get("VLLM_ATTENTION_BACKEND")
    return bool(chosen) and str(chosen).upper() not in ("AUTO", "FLASH_ATTN", "XFORMERS")


def _require_all_read(snapshot: Snapshot) -> None:
    for file in snapshot.kernel_files.require():
        if file.unreadable and purpose_of(file).words:
            raise NotKnown(f"{short_path(file.path)} cannot be read: {file.unreadable}")


def _described(gpu: Gpu) -> str:
    return f"{gpu.name} (sm {dotted(gpu.capability or (0, 0))})"


def _owner(snapshot: Snapshot, file: KernelFile) -> str:
    if file.package == "vllm":
        return describe_vllm(snapshot)
    distribution = installed(snapshot).get(file.package)
    return f"{file.package} {distribution.version}" if distribution else file.package


def _named(file: KernelFile) -> str:
    words = purpose_of(file).words
    return short_path(file.path) + f" ({words})" * bool(words)


def _code(kernels: KernelSet) -> str:
    ptx = [f"PTX for sm_{entry.arch}" for entry in kernels.ptx]
    return ", ".join([*(f"sm_{arch}" for arch in kernels.machine_code), *ptx])


def _only_as_ptx(obstacle: Obstacle) -> str:
    assert obstacle.file
    file, version = obstacle.file, dotted(obstacle.ptx or (0, 0))
    count, total = (sum(s.count for s in sets) for sets in (obstacle.sets, file.sets))
    share = f"{count} of {total} fat binaries have only PTX {version} for it"
    if not obstacle.general:
        marlin = " (Marlin, for quantized models)" * _is_marlin(obstacle)
        return f"{short_path(file.path)}: {share}{marlin}"
    if purpose_of(file).is_attention:
        share += (
            "; it is the default attention" if obstacle.fatal else "; some models fall back to it"
        )
    return f"{_named(file)}: {share}"


def _torch_is_not_vllms(snapshot: Snapshot) -> bool:
    demand, torch = requirement_of(snapshot, "vllm", "torch"), installed(snapshot).get("torch")
    return bool(demand and torch and not satisfies(torch.version, demand.specifier))


def _other_gpus(snapshot: Snapshot, found: list[Obstacle]) -> Remedy | None:
    """A display card beside the real ones need only be hidden."""
    fitting = [gpu for gpu, its in _obstacles(snapshot).items() if not any(o.fatal for o in its)]
    if not found[0].fatal or len(fitting) < launch_size(snapshot):
        return None
    return only_these_gpus(fitting, "Use only the GPUs that this build runs on")


def _another_release(snapshot: Snapshot) -> tuple[str, ...]:
    release, vllm = recommended(snapshot), installed(snapshot).get("vllm")
    # A build for other GPUs is mended by the index's wheel of the same number.
    same = vllm and vllm.origin == "index" and vllm.version == public_version(vllm.version)
    if release is None or (vllm and same and f"vllm=={vllm.version}" in release.requirements):
        return ()
    return release.requirements


def _for_this_gpu(snapshot: Snapshot, gpu: Gpu, found: list[Obstacle]) -> Remedy:
    arch_list = f"TORCH_CUDA_ARCH_LIST={dotted(gpu.capability or (0, 0))}"
    packages = sorted({obstacle.file.package for obstacle in found if obstacle.file})
    ours = not {"vllm", "torch"}.isdisjoint(packages)
    if ours and (requirements := _another_release(snapshot)):
        return new_venv(snapshot, "Install a vLLM that covers this GPU in a new venv", requirements)
    names = " and ".join(packages)
    return Remedy(f"Install a build of {names} for this GPU, or compile one with {arch_list}")


def _for_this_driver(
    snapshot: Snapshot, cuda: tuple[int, int] | None, found: list[Obstacle]
) -> Remedy:
    branch = DRIVER_BRANCH_OF_CUDA.get(cuda or (0, 0))
    update = f"update the host's NVIDIA driver{f' to {branch} or newer' if branch else ''}"
    fatal = [obstacle.file for obstacle in found if obstacle.fatal and obstacle.file]
    if not fatal:
        lead = "Models that use none of these kernels run as it is. For the others, "
    elif all(purpose_of(file).is_attention for file in fatal):
        lead = "Another attention backend, such as TRITON_ATTN, serves some models. For all, "
    else:
        lead = "To run it, "
    in_vllm = any(obstacle.file and obstacle.file.package == "vllm" for obstacle in found)
    if in_vllm and (requirements := _another_release(snapshot)):
        summary = f"{lead}install a vLLM that suits this driver in a new venv, or {update}"
        return new_venv(snapshot, summary, requirements)
    return Remedy(lead + update)
