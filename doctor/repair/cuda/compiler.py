"""Where the nvcc that suits a stack comes from: wheels from CUDA 13 on, and else conda-forge."""

from collections.abc import Mapping
from pathlib import Path

from doctor.analysis.stacks.table import TABLE_ARCH
from doctor.data.cuda import FIRST_NVCC_WHEEL, NVCC_ON_CONDA_FORGE, RUNTIMES
from doctor.repair.errors import RepairError
from doctor.repair.locks.extending import extended
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.resolver import Resolver
from doctor.repair.locks.wishes import Wishes
from doctor.snapshot.cuda import dotted, major_minor

NVCC_WHEEL, _HEADERS = "nvidia-cuda-nvcc", "nvidia-cuda-cccl"


def cuda_of(versions: Mapping[str, str]) -> tuple[int, int] | None:
    """Return the version of the CUDA runtime among a stack's packages."""
    return next(filter(None, (major_minor(versions[n]) for n in RUNTIMES if n in versions)), None)


def compiler_wheels(versions: Mapping[str, str]) -> list[str]:
    """Return requirements for the compiler's wheels that the stack lacks, if it can have them."""
    if not ((cuda := cuda_of(versions)) and cuda >= FIRST_NVCC_WHEEL):
        return []
    return [f"{name}=={dotted(cuda)}.*" for name in (NVCC_WHEEL, _HEADERS) if name not in versions]


def compiler_pins(cuda: tuple[int, int] | None, machine: str) -> Path | None:
    """Return the file that pins conda-forge's nvcc for this CUDA, if there is one."""
    if cuda is None or cuda not in NVCC_ON_CONDA_FORGE or machine != TABLE_ARCH:
        return None
    return Path(__file__).with_name(f"nvcc-{dotted(cuda)}.txt")


def with_compiler(
    lock: Lock, kept: Mapping[str, str], resolver: Resolver
) -> tuple[Lock, tuple[int, int]]:
    """Return the lock with any wheels of nvcc, and its CUDA. `kept` is the rest of the stack."""
    versions = {**kept, **lock.versions}
    if (cuda := cuda_of(versions)) is None:
        raise RepairError("--nvcc needs a torch that brings its CUDA runtime as a wheel")
    if cuda < FIRST_NVCC_WHEEL and not compiler_pins(cuda, resolver.platform.machine):
        raise RepairError(f"no nvcc is pinned for CUDA {dotted(cuda)} on this processor")
    if wheels := compiler_wheels(versions):
        lock = extended(lock, resolver, wheels, Wishes(), may_move=False)
    return lock, cuda
