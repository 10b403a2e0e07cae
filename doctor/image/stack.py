"""What goes into an image: the lock, the packages added to it, and a compiler where one is used."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.jit import NVCC_USERS
from doctor.data.targets import NIGHTLY, TARGETS
from doctor.repair.locks.bounds import Bound, additions, packages_within_bounds
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.resolver import Packages, Resolver
from doctor.repair.stacks.table import TABLE_ARCH, shipped_lock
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
    """The packages of an image, and the Python and processor that they are for."""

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
        """The target or the release, in a form that is safe as a file name and as a tag."""
        return self.target or f"vllm-{_as_tag(self.versions['vllm'])}"

    @property
    def tag(self) -> str:
        return "-".join(filter(None, [_as_tag(self.versions["vllm"]), self.target]))

    @property
    def nvcc_pins(self) -> Path | None:
        """The file that pins an nvcc from conda-forge, if one is needed and no wheel has it."""
        pins = INSIDE / f"nvcc-{self.cuda}.txt"
        wanted = _lacks_nvcc(self.versions) and self.machine == TABLE_ARCH
        return pins if wanted and pins.is_file() else None

    @property
    def lacks_nvcc(self) -> bool:
        return _lacks_nvcc(self.versions) and not self.nvcc_pins


def platform_of(machine: str) -> str:
    """Return the OCI platform, such as `linux/amd64`, for a processor."""
    return f"linux/{_GOARCH.get(machine, machine).lower()}"


def assemble(
    lock: Lock,
    resolver: Resolver,
    target: str | None,
    wanted: Sequence[str],
    say: Callable[[str], object],
) -> ImageStack:
    """Add to a lock the packages that are `wanted`, and the nvcc wheels that FlashInfer needs."""
    python, machine, _ = resolver.platform
    if target != NIGHTLY:
        # A lock with the pins of a shipped one counts as that target, however it was asked for.
        pins = lock.for_python(python, machine).pins
        shipped = (n for n in TARGETS if shipped_lock(n).for_python(python, machine).pins == pins)
        target = next(shipped, None)

    def added(requirements: Sequence[str]) -> Lock:
        say(f"Resolving {', '.join(requirements)} beside the lock")
        return _lock_additions(lock.for_python(python, machine), requirements, resolver)

    if compiler := _compiler_wheels(lock.versions):
        pins = tuple(sorted([*lock.pins, *added(compiler).pins], key=lambda pin: pin.name))
        lock = replace(lock, pins=pins, download=0).noting("nvcc is added, for FlashInfer")
    extras = added(wanted) if wanted else Lock(())
    if compiler := _compiler_wheels(lock.versions | extras.versions):
        extras = added([*wanted, *compiler])
    return ImageStack(lock, python, machine, target, extras)


def _lock_additions(lock: Lock, requirements: Sequence[str], resolver: Resolver) -> Lock:
    """Lock the further packages that `requirements` need, without changing any of the lock's."""
    pinned, locked = [pin.strict for pin in lock.pins], lock.versions

    def resolve(bounds: list[Bound]) -> Packages:
        constraints = [*pinned, *(str(bound) for bound in bounds if bound.name not in locked)]
        return resolver.packages([*lock.options, *requirements, *additions(bounds)], constraints)

    packages, _ = packages_within_bounds(resolve, locked["vllm"], locked)
    if not packages:
        return Lock(())
    if not lock.options:
        packages = resolver.with_every_wheel(packages)
    about = f"added to the lock: {', '.join(map(without_credentials, requirements))}"
    return replace(resolver.lock(packages, about), options=lock.options)


def _cuda_of(versions: Mapping[str, str]) -> str | None:
    found = (major_minor(versions[name]) for name in _RUNTIMES if name in versions)
    return next(map(dotted, filter(None, found)), None)


def _lacks_nvcc(versions: Mapping[str, str]) -> bool:
    return bool(NVCC_USERS.keys() & versions.keys()) and _NVCC_WHEEL not in versions


def _compiler_wheels(versions: Mapping[str, str]) -> list[str]:
    """Return the nvcc wheels to add. They exist from CUDA 13 on, whose runtime has no suffix."""
    if not (NVCC_USERS.keys() & versions.keys() and _RUNTIMES[0] in versions):
        return []
    missing = (name for name in (_NVCC_WHEEL, _NVCC_HEADERS) if name not in versions)
    return [f"{name}=={_cuda_of(versions)}.*" for name in missing]


def _as_tag(version: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "-", version).strip(".-")[:100] or "unknown"
