"""What goes into an image: the lock, the packages added to it, and a compiler where one is used."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.jit import NVCC_USERS
from doctor.data.cuda_compat import CudaCompat
from doctor.data.targets import NIGHTLY, TARGETS
from doctor.repair.cuda.compiler import NVCC_WHEEL, compiler_pins, compiler_wheels, cuda_of
from doctor.repair.locks.extending import extended
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.resolver import Resolver
from doctor.repair.locks.wishes import Wishes
from doctor.repair.stacks.shipped import shipped_lock
from doctor.snapshot.cuda import dotted

BASE_IMAGE = "docker.io/library/debian:bookworm-20261104-slim"
"""Its gcc 12 and glibc 2.36 suit every nvcc from 12.4 to 13."""
BASE_PYTHON, BASE_GLIBC = "3.11", (2, 36)

_GOARCH = {"x86_64": "amd64", "aarch64": "arm64"}


class ImageStack(NamedTuple):
    """The packages of an image, and the Python and processor that they are for."""

    lock: Lock
    python: str
    machine: str
    target: str | None
    extras: Lock = Lock(())
    """Only what `--with` adds to the lock."""
    compat: CudaCompat | None = None

    @property
    def uses_conda_forge(self) -> bool:
        return bool(self.nvcc_pins or self.compat)

    @property
    def versions(self) -> dict[str, str]:
        return self.lock.for_python(self.python, self.machine).versions | self.extras.versions

    @property
    def cuda(self) -> str | None:
        return dotted(cuda) if (cuda := cuda_of(self.versions)) else None

    @property
    def platform(self) -> str:
        return platform_of(self.machine)

    @property
    def name(self) -> str:
        """The target or the release, in a form that is safe as a file name and as a tag."""
        return self.target or f"vllm-{_as_tag(self.versions['vllm'])}"

    @property
    def tag(self) -> str:
        return "-".join(
            filter(
                None,
                [_as_tag(self.versions["vllm"]), self.target, "compat" if self.compat else None],
            )
        )

    @property
    def nvcc_pins(self) -> Path | None:
        """The file that pins an nvcc from conda-forge, if one is needed and no wheel has it."""
        versions = self.versions
        return compiler_pins(cuda_of(versions), self.machine) if _lacks_nvcc(versions) else None

    @property
    def lacks_nvcc(self) -> bool:
        return _lacks_nvcc(self.versions) and not self.nvcc_pins


def platform_of(machine: str) -> str:
    """Return the OCI platform, such as `linux/amd64`, for a processor."""
    return f"linux/{_GOARCH.get(machine, machine).lower()}"


def assemble(
    lock: Lock,
    base: Lock | None,
    resolver: Resolver,
    target: str | None,
    say: Callable[[str], object],
) -> ImageStack:
    """Add the nvcc wheels that FlashInfer needs. What `lock` only adds to `base` gets a layer."""
    python, machine, _ = resolver.platform

    def with_nvcc(pins: Lock, beside: Lock) -> Lock:
        narrowed = beside.for_python(python, machine)
        if not (_lacks_nvcc(narrowed.versions) and (wheels := compiler_wheels(narrowed.versions))):
            return pins
        say(f"Resolving {', '.join(wheels)} beside the lock")
        whole = extended(narrowed, resolver, wheels, Wishes(), may_move=False)
        added = (pin for pin in whole.pins if pin.name not in narrowed.versions)
        every = tuple(sorted([*pins.pins, *added], key=lambda pin: pin.name))
        return replace(pins, pins=every, download=0).noting("nvcc is added, for FlashInfer")

    extras = Lock(())
    if base and set(unmoved := base.for_python(python, machine).pins) <= set(lock.pins):
        further = tuple(pin for pin in lock.pins if pin not in unmoved)
        extras = replace(lock, pins=further, download=0) if further else extras
        lock = base
    if target != NIGHTLY:
        # A lock with the pins of a shipped one counts as that target, however it was asked for.
        pins = lock.for_python(python, machine).pins
        shipped = (n for n in TARGETS if shipped_lock(n).for_python(python, machine).pins == pins)
        target = next(shipped, None)
    lock = with_nvcc(lock, lock)
    if extras.pins:
        extras = with_nvcc(extras, replace(extras, pins=(*lock.pins, *extras.pins)))
    return ImageStack(lock, python, machine, target, extras)


def _lacks_nvcc(versions: Mapping[str, str]) -> bool:
    return bool(NVCC_USERS.keys() & versions.keys()) and NVCC_WHEEL not in versions


def _as_tag(version: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "-", version).strip(".-")[:100] or "unknown"
