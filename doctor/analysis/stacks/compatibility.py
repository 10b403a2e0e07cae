"""Whether a build runs on a machine, by the analysis that `check` applies to installed files."""

from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.kernel_fit import Capability, KernelStack, Obstacle, obstacles
from doctor.analysis.packages import satisfies
from doctor.analysis.stacks.machine import DRIVER_BRANCHES, Machine
from doctor.analysis.stacks.release import Build, Release, WheelBinaries
from doctor.analysis.stacks.table import TABLE_ARCH, build_of, table
from doctor.data.cuda import FIRST_ARM_TORCH_WITH_CUDA, LEAST_TOOLKIT, OLDEST_CAPABILITY
from doctor.data.kernels import CUDA_OF_PTX, XFORMERS_BY_DEFAULT
from doctor.data.targets import GENERATIONS
from doctor.snapshot.cuda import DriverCuda, dotted
from doctor.snapshot.kernels import KernelSet


class Incompatibility(NamedTuple):
    """A reason why a build will not run on a machine or, unless `fatal`, why some models won't."""

    reason: str
    fatal: bool = True
    has_too_new_ptx: bool = False


class LeastDriver(NamedTuple):
    """The oldest driver branch that a build needs, and the CUDA version of that branch."""

    branch: int
    cuda: str

    def __str__(self) -> str:
        return f"{self.branch} (CUDA {self.cuda})"


class Fit(IntEnum):
    """How much of a release runs on a machine."""

    NOT = 0
    PARTLY = 1
    """The driver is too old for the kernels of some models."""
    WHOLLY = 2


def build_on(release: Release, architecture: str) -> Build:
    """The table has the kernels of x86-64 alone. Elsewhere, only a build's CUDA is judged."""
    build = build_of(release)
    return build if architecture == TABLE_ARCH else build.without_kernels()


def fit_of(release: Release, machine: Machine) -> Fit:
    """For a release of the table. The chooser asks this many times over."""
    limits = (machine.driver, machine.architecture, machine.glibc)
    return _fit(release.version, tuple(machine.gpus), *limits)


@cache
def _fit(
    version: str,
    capabilities: tuple[Capability, ...],
    driver: DriverCuda | None,
    architecture: str,
    glibc: tuple[int, int] | None,
) -> Fit:
    release = next(release for release in table().releases if release.version == version)
    if default_torch_lacks_cuda(release.pins.get("torch"), architecture):
        return Fit.NOT
    machine = Machine(driver, dict.fromkeys(capabilities, ""), architecture, glibc)
    found = incompatibilities(build_on(release, architecture), machine)
    if any(incompatibility.fatal for incompatibility in found):
        return Fit.NOT
    return Fit.PARTLY if any(i.has_too_new_ptx for i in found) else Fit.WHOLLY


def default_torch_lacks_cuda(version: str | None, machine: str) -> bool:
    is_early = version and satisfies(version, f"<{FIRST_ARM_TORCH_WITH_CUDA}")
    return machine == "aarch64" and bool(is_early)


def incompatibilities(build: Build, machine: Machine) -> list[Incompatibility]:
    """List them with the fatal ones first. What is not known of the machine counts as no fault."""
    return sorted(dict.fromkeys(_incompatibilities(build, machine)), key=lambda i: not i.fatal)


def blockers(build: Build, machine: Machine) -> list[str]:
    """Return the reasons why a build cannot run on a machine at all."""
    return [found.reason for found in incompatibilities(build, machine) if found.fatal]


def is_compatible(build: Build, machine: Machine) -> bool:
    """Tell whether a build runs, and the driver can compile all the PTX that it needs."""
    return not any(i.fatal or i.has_too_new_ptx for i in _incompatibilities(build, machine))


def without_display_cards(machine: Machine) -> Machine:
    """Drop the GPUs that no release has kernels for, so that they do not decide for the others."""
    usable = {
        capability: name
        for capability, name in machine.gpus.items()
        if any(fit_of(r, Machine(gpus={capability: name})) for r in reversed(table().releases))
    }
    return machine._replace(gpus=usable or machine.gpus)


def least_driver(build: Build, machine: Machine, *, strict: bool = False) -> LeastDriver | None:
    """Return the oldest driver that runs a build, if any does. `strict` demands `is_compatible`."""
    for cuda, branch in DRIVER_BRANCHES.items():
        with_it = machine._replace(driver=DriverCuda(cuda))
        if is_compatible(build, with_it) if strict else not blockers(build, with_it):
            return LeastDriver(branch, dotted(cuda))
    return None


def needed_driver(build: Build, machine: Machine) -> LeastDriver | None:
    """Return the driver to advise: one with which no further update would be asked for."""
    return least_driver(build, machine, strict=True) or least_driver(build, machine)


def generations(build: Build) -> list[str]:
    """Return the names of the GPU generations that a build has kernels for."""
    return [
        name
        for name, capabilities in GENERATIONS.items()
        if not blockers(build, Machine(gpus=dict.fromkeys(capabilities, name)))
    ]


def machine_with_its_gpus(build: Build) -> Machine:
    """Return a machine with one GPU of each compute capability that a build has kernels for."""
    return Machine(gpus={c: name for name in generations(build) for c in GENERATIONS[name]})


def might_run_as(build: Build, cuda: tuple[int, int], machine: Machine) -> bool:
    """Predict whether a build would run if its kernels were compiled by another CUDA version."""
    for capability in machine.gpus:
        too_new = cuda < LEAST_TOOLKIT.get(capability, (0, 0))
        if too_new or capability < OLDEST_CAPABILITY.get(cuda[0], (0, 0)):
            return False
    wheels = {name: _compiled_by(wheel, cuda) for name, wheel in build.wheels.items()}
    return not blockers(replace(build, wheels=wheels), machine)


def _compiled_by(wheel: WheelBinaries, cuda: tuple[int, int]) -> WheelBinaries:
    version = max((ptx for ptx, first in CUDA_OF_PTX.items() if first <= cuda), default=(7, 0))

    def recompiled(kernels: KernelSet) -> KernelSet:
        return replace(kernels, ptx=tuple(replace(ptx, version=version) for ptx in kernels.ptx))

    files = (replace(file, sets=tuple(map(recompiled, file.sets))) for file in wheel.kernels)
    return replace(wheel, cuda_major=cuda[0], kernels=tuple(files))


def _incompatibilities(build: Build, machine: Machine) -> Iterator[Incompatibility]:
    glibc, driver = build.glibc, machine.driver
    if machine.glibc and machine.glibc < glibc:
        yield Incompatibility(
            f"it needs glibc {dotted(glibc)}, and this host has {dotted(machine.glibc)}"
        )
    if driver and driver[0] < build.cuda_major:
        yield Incompatibility(
            f"it needs CUDA {build.cuda_major}, and the driver stops at CUDA {dotted(driver)}"
        )
        driver = None
    uses_xformers = bool(satisfies(build.version, XFORMERS_BY_DEFAULT))
    stack = KernelStack(0, build.kernels, xformers_by_default=uses_xformers)
    for capability, name in machine.gpus.items():
        for obstacle in obstacles(stack, driver, capability):
            has_too_new_ptx = obstacle.kind == "newer-ptx"
            yield Incompatibility(_reason(obstacle, name, driver), obstacle.fatal, has_too_new_ptx)


def _reason(obstacle: Obstacle, gpu: str, driver: DriverCuda | None) -> str:
    if not (obstacle.ptx and driver):
        return f"it {'has no' if obstacle.fatal else 'lacks some'} kernels for the {gpu}"
    cuda = CUDA_OF_PTX.get(obstacle.ptx)
    return (
        f"{'needed' if obstacle.fatal else 'some'} kernels reach the {gpu} only as PTX for "
        f"{f'CUDA {dotted(cuda)}' if cuda else 'a newer CUDA'}, and the driver stops at CUDA "
        f"{dotted(driver)}"
    )
