"""Which release of vLLM to take. Every remedy, and `fix`, `lock` and `docker`, ask this module."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packaging.version import Version

from doctor.analysis.packages import satisfies
from doctor.analysis.stacks.compatibility import (
    Fit,
    LeastDriver,
    blockers,
    build_on,
    fit_of,
    is_compatible,
    machine_with_its_gpus,
    needed_driver,
)
from doctor.analysis.stacks.machine import Machine, machine_for_target
from doctor.analysis.stacks.release import Build, Release
from doctor.analysis.stacks.table import TABLE_ARCH, table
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
    """What the driver keeps from a machine."""

    release: Release
    """The newest that its GPUs could run."""
    driver: LeastDriver | None
    forward: Release | None
    """The best with a forward-compatibility libcuda, if that is a better one than without."""


def candidates(machine: Machine, needs: Needs, *, with_compat: bool = False) -> Iterator[Release]:
    """Yield the releases that run, best first: the newest of which every kernel does.

    Those for which the driver is too old only in some models come last. `with_compat` allows a
    forward-compatibility libcuda.
    """
    packages = _allowed_packages(machine) if with_compat else []
    machines = [machine, *(with_libcuda_of(package, machine) for package in packages)]
    partly = []
    for release in filter(needs.are_met_by, reversed(table().releases)):
        fit = max(fit_of(release, each) for each in machines)
        if fit is Fit.WHOLLY:
            yield release
        elif fit is Fit.PARTLY:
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
    newest = choose(machine._replace(driver=None), needs)
    if newest is None or fit_of(newest, machine) is Fit.WHOLLY:
        return None
    forward = choose(machine, needs, with_compat=True)
    is_better = forward and forward is not choose(machine, needs)
    driver = needed_driver(build_on(newest, machine.architecture), machine)
    return Upgrade(newest, driver, forward if is_better else None)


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

    Failing that, it is one with which the build starts at all. Where no GPU is visible, it is
    for all the GPUs that the build has kernels for.
    """
    if machine.driver and is_compatible(build, machine):
        return None
    packages, starts = _allowed_packages(machine), machine.driver and not blockers(build, machine)
    machine = machine if machine.gpus else machine_with_its_gpus(build)
    whole = (p for p in packages if is_compatible(build, with_libcuda_of(p, machine)))
    partly = (p for p in packages[::-1] if not blockers(build, with_libcuda_of(p, machine)))
    return next(whole, None) or (None if starts else next(partly, None))


def newest_compat(machine: Machine) -> CudaCompat | None:
    """For a build whose kernels are not known yet."""
    return next(reversed(_allowed_packages(machine)), None)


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


def _allowed_packages(machine: Machine) -> list[CudaCompat]:
    if why_no_compat(machine):
        return []
    newer = (p for p in compat_packages() if p.cuda > (machine.driver or (0, 0)))
    return [package for package in newer if machine.branch in (None, *package.drivers)]
