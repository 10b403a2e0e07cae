"""Which release of vLLM to take. Every remedy, and `fix`, `lock` and `docker`, ask this module."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packaging.version import Version

from doctor.analysis.packages import satisfies
from doctor.analysis.stacks.compatibility import (
    LeastDriver,
    blockers,
    is_compatible,
    machine_with_its_gpus,
    needed_driver,
)
from doctor.analysis.stacks.machine import Machine, machine_for_target
from doctor.analysis.stacks.release import Build, Release
from doctor.analysis.stacks.table import TABLE_ARCH, build_of, table
from doctor.data.cuda import FIRST_ARM_TORCH_WITH_CUDA
from doctor.data.cuda_compat import DATA_CENTRE_GPU, CudaCompat, compat_packages
from doctor.data.release_index.launch import Releases, having
from doctor.data.targets import GENERATIONS, Target
from doctor.snapshot.cuda import DriverCuda


class Needs(NamedTuple):
    """What a release has to be like, apart from running on the machine."""

    specifier: str = ""
    releases: Releases | None = None
    """Those that a model or another package allows."""
    python: str | None = None
    """Set where the Python cannot change."""

    def are_met_by(self, release: Release) -> bool:
        return (
            bool(satisfies(release.version, self.specifier))
            and (self.releases is None or release.version in self.releases)
            and (self.python is None or self.python in release.pythons)
        )


class Upgrade(NamedTuple):
    """A newer release, and what each of the ways to run it takes."""

    release: Release
    driver: LeastDriver | None
    compat: CudaCompat | None


def candidates(machine: Machine, needs: Needs, *, with_compat: bool = False) -> Iterator[Release]:
    """Yield the releases that run, best first: the newest of which every kernel does.

    Those for which the driver is too old only in some models come last. `with_compat` allows a
    forward-compatibility libcuda.
    """
    partly = []
    for release in filter(needs.are_met_by, reversed(table().releases)):
        build = _build_on(release, machine)
        if build and (
            is_compatible(build, machine) or (with_compat and compat_for(build, machine))
        ):
            yield release
        elif build and not blockers(build, machine):
            partly.append(release)
    yield from partly


def choose(machine: Machine, needs: Needs, *, with_compat: bool = False) -> Release | None:
    return next(candidates(machine, needs, with_compat=with_compat), None)


def heeding(
    callers: Iterable[Releases], machine: Machine, needs: Needs, *, with_compat: bool = False
) -> Needs:
    """Narrow the needs to what each of the user's packages allows, as long as a release is left."""
    for allowed in callers:
        narrower = needs._replace(releases=allowed & (needs.releases or allowed))
        if choose(machine, narrower, with_compat=with_compat):
            needs = narrower
    return needs


def upgrade_from(machine: Machine, needs: Needs) -> Upgrade | None:
    """Return the newest release that these GPUs could run, if the driver keeps it from them."""
    newest = choose(machine._replace(driver=None), needs)
    build = newest and _build_on(newest, machine)
    if not (newest and build) or is_compatible(build, machine):
        return None
    return Upgrade(newest, needed_driver(build, machine), compat_for(build, machine))


def release_of(target: Target) -> Release | None:
    """Return the newest release that runs on every machine of a target's class."""
    needs = Needs(releases=having("architectures", target.model) if target.model else None)
    return choose(machine_for_target(target), needs)


def newer_releases(target: Target) -> dict[str, list[str]]:
    """Return the releases that some of a target's GPUs can have instead, with those generations."""
    own, machine, found = release_of(target), machine_for_target(target), dict[str, list[str]]()
    for name in target.generations:
        best = choose(machine._replace(gpus=dict.fromkeys(GENERATIONS[name], name)), Needs())
        if best and own and Version(best.version) > Version(own.version):
            found.setdefault(best.version, []).append(name)
    return found


def compat_for(build: Build, machine: Machine) -> CudaCompat | None:
    """Return the oldest forward-compatibility package with which all of a build runs here.

    Where no GPU is visible, it is the one for all the GPUs that the build has kernels for.
    """
    if why_no_compat(machine) or (machine.driver and is_compatible(build, machine)):
        return None
    machine = machine if machine.gpus else machine_with_its_gpus(build)
    allowed = (p for p in compat_packages() if machine.branch in (None, *p.drivers))
    return next((p for p in allowed if is_compatible(build, with_libcuda_of(p, machine))), None)


def with_libcuda_of(package: CudaCompat, machine: Machine) -> Machine:
    return machine._replace(driver=DriverCuda(package.cuda))


def why_no_compat(machine: Machine) -> str | None:
    """Return the reason why no forward-compatibility package is offered for a machine."""
    if machine.architecture != TABLE_ARCH:
        return f"it is pinned only for {TABLE_ARCH}"
    if machine.wsl:
        return "under WSL, libcuda comes from Windows"
    for name in machine.gpus.values():
        if not DATA_CENTRE_GPU.search(name):
            return f"it is for data-centre GPUs, and the {name} is not known to be one"
    branches = sorted({branch for package in compat_packages() for branch in package.drivers})
    if machine.branch and machine.branch < branches[-1] and machine.branch not in branches:
        return (
            f"NVIDIA allows it on the drivers {', '.join(map(str, branches))}, not {machine.branch}"
        )
    return None


def _build_on(release: Release, machine: Machine) -> Build | None:
    """The table has the kernels of x86-64 alone. Elsewhere, only a build's CUDA is judged."""
    build = build_of(release)
    if machine.architecture == TABLE_ARCH:
        return build
    has_cuda = satisfies(release.pins["torch"], f">={FIRST_ARM_TORCH_WITH_CUDA}")
    return build.without_kernels() if has_cuda else None
