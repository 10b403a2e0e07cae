"""Whether a stack runs on a driver and a GPU.

It takes no snapshot, so it can be asked about a release that is not installed.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from doctor.data.kernels import CUDA_OF_PTX, JETSON, NVCC_DEFAULTS, PURPOSES, RENAMED, Purpose
from doctor.snapshot.cuda import DriverCuda
from doctor.snapshot.kernels import KernelFile, KernelSet

Capability = tuple[int, int]
ObstacleKind = Literal["old-driver", "no-kernels", "newer-ptx", "unknown-ptx"]

_LEAST_SHARE_OF_GENERAL_KERNELS = 0.1


class KernelStack(Struct, frozen=True):
    """The GPU code of torch, vLLM and their companions, and how vLLM would use it."""

    cuda_major: int
    """The newest runtime that torch or vLLM links."""
    files: Sequence[KernelFile]
    default_attention: bool = True
    xformers_by_default: bool = True


class Obstacle(Struct, frozen=True):
    """One reason why some kernels of a stack do not run on a GPU or a driver."""

    kind: ObstacleKind
    """`unknown-ptx`: the PTX and the driver are both newer than this release's table."""
    fatal: bool
    """Every model meets it. Otherwise only some do."""
    file: KernelFile | None = None
    sets: tuple[KernelSet, ...] = ()
    general: bool = False
    """The file's general kernels are among `sets`, not just a few special ones."""
    ptx: tuple[int, int] | None = None
    """The version that the driver would have to compile."""


def obstacles(stack: KernelStack, driver: DriverCuda | None, gpu: Capability) -> list[Obstacle]:
    """What keeps `stack` from running, the fatal first. With no driver, only the GPU is judged."""
    found = [Obstacle("old-driver", True)] if driver and driver[0] < stack.cuda_major else []
    for file in stack.files:
        purpose = purpose_of(file)
        if file.sets and (purpose.used_on is None or gpu[0] in purpose.used_on):
            required = purpose.vital_on is None or gpu[0] in purpose.vital_on
            required &= stack.default_attention or not purpose.is_attention
            required &= stack.xformers_by_default or file.package != "xformers"
            found += _in_file(file, _general_beside(file, stack.files), required, driver, gpu)
    return sorted(found, key=lambda obstacle: not obstacle.fatal)


def purpose_of(file: KernelFile) -> Purpose:
    """What vLLM uses a file's kernels for, and on which GPUs."""
    return PURPOSES.get((file.package, file.module), Purpose(""))


@lru_cache(maxsize=256)
def general_kernels(file: KernelFile) -> KernelSet:
    """The kernels that were compiled for the build's whole list of GPUs, and not for particular
    ones.

    It is the widest set of some size, not the largest: in `_moe_C` of vLLM 0.8.5, Marlin's
    fat binaries outnumber the general ones.
    """
    sets = _deliberate(file)
    least = _LEAST_SHARE_OF_GENERAL_KERNELS * sum(kernels.count for kernels in sets)
    return max(sets, key=lambda s: (s.count >= least, len(_targets(s)), s.count))


def machine_code_runs(arch: str, gpu: Capability) -> bool:
    target = _capability(arch)
    gpu = RENAMED.get(gpu, gpu)
    if arch.endswith("a") or target in JETSON:
        return gpu == target
    return gpu[0] == target[0] and gpu >= target


def ptx_runs(arch: str, gpu: Capability) -> bool:
    """Plain PTX is compiled for any later GPU. A suffix binds it as it binds machine code.

    https://developer.nvidia.com/blog/nvidia-blackwell-and-nvidia-cuda-12-9-introduce-family-specific-architecture-features
    """
    if arch.isdecimal():
        return RENAMED.get(gpu, gpu) >= _capability(arch)
    return machine_code_runs(arch, gpu)


def _general_beside(file: KernelFile, files: Sequence[KernelFile]) -> KernelSet:
    """Like `general_kernels`, but a smaller set wins if it targets the same GPUs as the general
    kernels of another required file.

    In vLLM 0.23.0 all but one of the general fat binaries had moved out of `_C`.
    """
    own = general_kernels(file)
    wider = [kernels for kernels in file.sets if len(_targets(kernels)) > len(_targets(own))]
    lists = [
        _targets(general_kernels(other))
        for other in (files if wider else ())
        if other.sets and other.package == file.package and purpose_of(other).vital_on is None
    ]
    return next((kernels for kernels in wider if _targets(kernels) in lists), own)


def _in_file(
    file: KernelFile, general: KernelSet, required: bool, driver: DriverCuda | None, gpu: Capability
) -> Iterator[Obstacle]:
    if not _has_machine_code(general, gpu) and not _ptx_version(general, gpu):
        if required or _meant_for(general, gpu):
            yield Obstacle("no-kernels", required, file, (general,), general=True)
        return
    if driver is None:
        return
    blocked: dict[ObstacleKind, dict[KernelSet, tuple[int, int]]] = {}
    for kernels in _deliberate(file):
        version = None if _has_machine_code(kernels, gpu) else _ptx_version(kernels, gpu)
        if version and (kind := _why_not_compiled(version, driver)):
            blocked.setdefault(kind, {})[kernels] = version
    for kind, sets in blocked.items():
        is_general = general in sets
        fatal = required and is_general and kind == "newer-ptx"
        yield Obstacle(kind, fatal, file, tuple(sets), is_general, max(sets.values()))


def _why_not_compiled(ptx: tuple[int, int], driver: DriverCuda) -> ObstacleKind | None:
    newest = max(CUDA_OF_PTX)
    if ptx > newest:
        return "newer-ptx" if driver <= CUDA_OF_PTX[newest] else "unknown-ptx"
    return "newer-ptx" if driver < CUDA_OF_PTX.get(ptx, (0, 0)) else None


def _meant_for(kernels: KernelSet, gpu: Capability) -> bool:
    """Whether an optional file would be used on this GPU. One that starts above it, or serves a
    single generation, is not.
    """
    plain = {_capability(arch) for arch in _archs(kernels) if arch.isdecimal()}
    return len({major for major, _ in plain}) > 1 and gpu > max(plain)


@lru_cache(maxsize=256)
def _deliberate(file: KernelFile) -> Sequence[KernelSet]:
    """The file's kernel sets, without those that got nvcc's default target for lack of any
    kernel.
    """

    def stray(kernels: KernelSet) -> bool:
        archs = _archs(kernels)
        return bool(kernels.ptx) and len(archs) == 1 and archs.pop() in NVCC_DEFAULTS

    return [kernels for kernels in file.sets if not stray(kernels)] or list(file.sets)


def _has_machine_code(kernels: KernelSet, gpu: Capability) -> bool:
    return any(machine_code_runs(arch, gpu) for arch in kernels.machine_code)


def _ptx_version(kernels: KernelSet, gpu: Capability) -> tuple[int, int] | None:
    return min((ptx.version for ptx in kernels.ptx if ptx_runs(ptx.arch, gpu)), default=None)


def _archs(kernels: KernelSet) -> set[str]:
    return {*kernels.machine_code, *(ptx.arch for ptx in kernels.ptx)}


@lru_cache(maxsize=1024)
def _targets(kernels: KernelSet) -> frozenset[Capability]:
    return frozenset(map(_capability, _archs(kernels)))


@lru_cache(maxsize=256)
def _capability(arch: str) -> Capability:
    capability = divmod(int(arch.rstrip("af")), 10)
    return RENAMED.get(capability, capability)
