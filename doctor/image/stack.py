"""What goes into an image: the lock, the packages added to it, and a compiler where one is used."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.jit import NVCC_USERS
from doctor.data.targets import NIGHTLY, TARGETS
from doctor.repair.locks.bounds import Bound, Versions, additions, hits_release, within_bounds
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.resolver import Packages, Resolver
from doctor.repair.stacks.table import MACHINE, shipped_lock
from doctor.snapshot.cuda import dotted, major_minor
from doctor.snapshot.secrets import without_credentials

BASE_IMAGE = "docker.io/library/debian:bookworm-20261104-slim"
"""Its gcc 12 and glibc 2.36 suit every nvcc from 12.4 to 13."""
BASE_PYTHON, BASE_GLIBC = "3.11", (2, 36)
INSIDE = Path(__file__).parent / "inside"

_GOARCH = {"x86_64": "amd64", "aarch64": "arm64"}
_RUNTIMES = ("nvidia-cuda-runtime", "nvidia-cuda-runtime-cu12")
_NVCC_WHEEL, _NVCC_HEADERS = "nvidia-cuda-nvcc", "nvidia-cuda-cccl"


class ImageStack(NamedTuple):
    lock: Lock
    python: str
    machine: str
    target: str | None
    extras: Lock = Lock(())
    """Only what `--with` adds to the lock."""

    @property
    def versions(self) -> dict[str, str]:
        return self.lock.for_python(self.python, self.machine).versions | self.extras.versions

    @property
    def cuda(self) -> str | None:
        return _cuda_of(self.versions)

    @property
    def platform(self) -> str:
        return platform_of(self.machine)

    @property
    def name(self) -> str:
        """Safe as a file name and as a tag."""
        return self.target or f"vllm-{_safe(self.versions['vllm'])}"

    @property
    def tag(self) -> str:
        return "-".join(filter(None, [_safe(self.versions["vllm"]), self.target]))

    @property
    def nvcc_pins(self) -> Path | None:
        """Of the compiler to fetch, where one is needed and no wheel has it."""
        pins = INSIDE / f"nvcc-{self.cuda}.txt"
        wanted = _lacks_nvcc(self.versions) and self.machine == MACHINE
        return pins if wanted and pins.is_file() else None

    @property
    def lacks_nvcc(self) -> bool:
        return _lacks_nvcc(self.versions) and not self.nvcc_pins


def platform_of(machine: str) -> str:
    """By Go's name for the processor, as the OCI image specification has it."""
    return f"linux/{_GOARCH.get(machine, machine).lower()}"


def assemble(
    lock: Lock,
    resolver: Resolver,
    target: str | None,
    wanted: Sequence[str],
    say: Callable[[str], object],
) -> ImageStack:
    python, machine, _ = resolver.platform
    if target != NIGHTLY:
        # Auto, or a copy of a shipped lock, is that target.
        pins = lock.for_python(python, machine).pins
        shipped = (n for n in TARGETS if shipped_lock(n).for_python(python, machine).pins == pins)
        target = next(shipped, None)

    def added(requirements: Sequence[str]) -> Lock:
        say(f"Resolving {', '.join(requirements)} beside the lock")
        return _beside(lock.for_python(python, machine), requirements, resolver)

    if compiler := _compiler_wheels(lock.versions):
        pins = tuple(sorted([*lock.pins, *added(compiler).pins], key=lambda pin: pin.name))
        lock = replace(lock, pins=pins, download=0).noting("nvcc is added, for FlashInfer")
    extras = added(wanted) if wanted else Lock(())
    if compiler := _compiler_wheels(lock.versions | extras.versions):
        extras = added([*wanted, *compiler])
    return ImageStack(lock, python, machine, target, extras)


def _beside(lock: Lock, requirements: Sequence[str], resolver: Resolver) -> Lock:
    """The further pins that `requirements` take, with none of the lock's changed."""
    held, locked = [pin.strict for pin in lock.pins], lock.versions
    solved: dict[tuple[Bound, ...], Packages] = {}

    def solve(bounds: list[Bound]) -> Versions:
        further = [str(bound) for bound in bounds if bound.name not in locked]
        found = resolver.packages(
            [*lock.options, *requirements, *additions(bounds)], [*held, *further]
        )
        solved[tuple(bounds)] = {name: p for name, p in found.items() if name not in locked}
        return {name: package.version for name, package in found.items()} | locked

    outcome = within_bounds(solve, hits_release(locked["vllm"]), staying=locked)
    packages = solved[tuple(outcome.held)]
    if not packages:
        return Lock(())
    if not lock.options:
        packages = resolver.with_every_wheel(packages)
    about = f"added to the lock: {', '.join(map(without_credentials, requirements))}"
    found = resolver.lock(packages, about)
    return replace(found, options=lock.options)


def _cuda_of(versions: Mapping[str, str]) -> str | None:
    found = (major_minor(versions[name]) for name in _RUNTIMES if name in versions)
    return next(map(dotted, filter(None, found)), None)


def _lacks_nvcc(versions: Mapping[str, str]) -> bool:
    return bool(NVCC_USERS.keys() & versions.keys()) and _NVCC_WHEEL not in versions


def _compiler_wheels(versions: Mapping[str, str]) -> list[str]:
    """From CUDA 13 on, NVIDIA publishes nvcc as a wheel, beside a runtime with no suffix."""
    if not (NVCC_USERS.keys() & versions.keys() and _RUNTIMES[0] in versions):
        return []
    missing = (name for name in (_NVCC_WHEEL, _NVCC_HEADERS) if name not in versions)
    return [f"{name}=={_cuda_of(versions)}.*" for name in missing]


def _safe(version: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "-", version).strip(".-")[:100] or "unknown"
