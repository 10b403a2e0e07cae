"""Whether a build suits a machine, by the same judgement that `check` passes on installed files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace
from packaging.version import Version

from doctor.analysis.kernel_fit import KernelStack, Obstacle, obstacles
from doctor.analysis.packages import parse_version, public_version, satisfies
from doctor.data.cuda import LEAST_TOOLKIT, OLDEST_CAPABILITY
from doctor.data.kernels import CUDA_OF_PTX, XFORMERS_BY_DEFAULT
from doctor.data.targets import GENERATIONS
from doctor.repair.stacks.machine import DRIVER_BRANCHES, Machine
from doctor.repair.stacks.release import Build, Part, Release
from doctor.repair.stacks.table import MACHINE, build_of, table
from doctor.snapshot.cuda import DriverCuda, dotted


class Incompatibility(NamedTuple):
    cause: str
    fatal: bool
    words: str


class LeastDriver(NamedTuple):
    branch: int
    cuda: str

    def __str__(self) -> str:
        return f"{self.branch} (CUDA {self.cuda})"


def incompatibilities(build: Build, machine: Machine) -> list[Incompatibility]:
    """The fatal first. What is not known of the machine is not held against the build."""
    return sorted(dict.fromkeys(_misfits(build, machine)), key=lambda misfit: not misfit.fatal)


def blockers(build: Build, machine: Machine) -> list[str]:
    return [misfit.words for misfit in incompatibilities(build, machine) if misfit.fatal]


def suits(build: Build, machine: Machine) -> bool:
    """The targets' test: no error, and no `ptx-too-new` warning."""
    return not any(m.fatal or m.cause == "ptx-too-new" for m in _misfits(build, machine))


def newest_for(machine: Machine, model: str | None = None) -> Release | None:
    releases = reversed(table().releases) if machine.architecture == MACHINE else ()
    knowing = (release for release in releases if not model or model in release.models)
    return next((release for release in knowing if suits(build_of(release), machine)), None)


def nearest_for(machine: Machine, version: str) -> Release | None:
    """Counted in releases. Of two that are as near, the newer."""
    releases = table().releases if machine.architecture == MACHINE else ()
    wanted = parse_version(public_version(version))
    older = [r for r in reversed(releases) if not wanted or Version(r.version) < wanted]
    newer = [r for r in releases if wanted and Version(r.version) >= wanted]
    ranked = sorted([*enumerate(newer), *enumerate(older, 1)], key=lambda pair: pair[0])
    return next((release for _, release in ranked if suits(build_of(release), machine)), None)


def without_display_cards(machine: Machine) -> Machine:
    """A GPU that no release has kernels for must not decide what the others get."""
    builds = list(map(build_of, table().releases))
    usable = {
        capability: name
        for capability, name in machine.gpus.items()
        if any(not blockers(build, Machine(gpus={capability: name})) for build in builds)
    }
    return machine._replace(gpus=usable or machine.gpus)


def least_driver(build: Build, machine: Machine, *, flawless: bool = False) -> LeastDriver | None:
    """None if no driver would help."""
    for cuda, branch in DRIVER_BRANCHES.items():
        with_it = machine._replace(driver=DriverCuda(cuda))
        if suits(build, with_it) if flawless else not blockers(build, with_it):
            return LeastDriver(branch, dotted(cuda))
    return None


def generations(build: Build) -> list[str]:
    return [
        name
        for name, capabilities in GENERATIONS.items()
        if not blockers(build, Machine(gpus=dict.fromkeys(capabilities, name)))
    ]


def gpus_of(build: Build) -> Machine:
    """One of each kind that it has kernels for."""
    return Machine(gpus={c: name for name in generations(build) for c in GENERATIONS[name]})


def might_run_as(build: Build, cuda: tuple[int, int], machine: Machine) -> bool:
    """A forecast for a build that has not been read: the same kernels, from another compiler."""
    for capability in machine.gpus:
        too_new = cuda < LEAST_TOOLKIT.get(capability, (0, 0))
        if too_new or capability < OLDEST_CAPABILITY.get(cuda[0], (0, 0)):
            return False
    parts = {name: _compiled_by(part, cuda) for name, part in build.parts.items()}
    return not blockers(replace(build, parts=parts), machine)


def _compiled_by(part: Part, cuda: tuple[int, int]) -> Part:
    version = max((ptx for ptx, first in CUDA_OF_PTX.items() if first <= cuda), default=(7, 0))
    kernels = (
        replace(
            file,
            sets=tuple(
                replace(kernels, ptx=tuple(replace(ptx, version=version) for ptx in kernels.ptx))
                for kernels in file.sets
            ),
        )
        for file in part.kernels
    )
    return replace(part, cuda_major=cuda[0], kernels=tuple(kernels))


def _misfits(build: Build, machine: Machine) -> Iterator[Incompatibility]:
    glibc, driver = build.glibc, machine.driver
    if machine.glibc and machine.glibc < glibc:
        words = f"it needs glibc {dotted(glibc)}, and this host has {dotted(machine.glibc)}"
        yield Incompatibility("glibc-too-old", True, words)
    if driver and driver[0] < build.cuda_major:
        words = f"it needs CUDA {build.cuda_major}, and the driver stops at CUDA {dotted(driver)}"
        yield Incompatibility("driver-too-old", True, words)
        driver = None
    files = [file for part in build.parts.values() for file in part.kernels]
    stack = KernelStack(
        0, files, xformers_by_default=bool(satisfies(build.version, XFORMERS_BY_DEFAULT))
    )
    for capability, name in machine.gpus.items():
        for obstacle in obstacles(stack, driver, capability):
            yield Incompatibility(obstacle.cause, obstacle.fatal, _words(obstacle, name, driver))


def _words(obstacle: Obstacle, gpu: str, driver: DriverCuda | None) -> str:
    if obstacle.cause == "gpu-arch-unsupported":
        return f"it {'has no' if obstacle.fatal else 'lacks some'} kernels for the {gpu}"
    cuda = CUDA_OF_PTX.get(obstacle.ptx or (0, 0))
    return (
        f"{'needed' if obstacle.fatal else 'some'} kernels reach the {gpu} only as PTX for "
        f"{f'CUDA {dotted(cuda)}' if cuda else 'a newer CUDA'}, and the driver stops at CUDA "
        f"{dotted(driver or (0, 0))}"
    )
