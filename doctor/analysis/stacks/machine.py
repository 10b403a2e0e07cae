"""The facts about a machine that decide which builds it can run."""

from typing import NamedTuple

from doctor.analysis.driver import branch_of, driver_in_effect
from doctor.analysis.gpus import visible_gpus
from doctor.analysis.kernel_fit import Capability
from doctor.data.cuda import LEAST_DRIVER_BRANCH
from doctor.data.kernels import DRIVER_BRANCH_OF_CUDA
from doctor.data.targets import Target
from doctor.snapshot.cuda import DriverCuda, dotted, major_minor
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

_FIRST_OF_EACH_MAJOR = {(major, 0): branch for major, branch in LEAST_DRIVER_BRANCH.items()}
DRIVER_BRANCHES = dict(sorted((DRIVER_BRANCH_OF_CUDA | _FIRST_OF_EACH_MAJOR).items()))


class Machine(NamedTuple):
    """A driver, GPUs, a processor and a glibc. Whatever is not known rules no build out."""

    driver: DriverCuda | None = None
    gpus: dict[Capability, str] = {}
    """One GPU's name for each compute capability, in the order that a launch takes them."""
    architecture: str = "x86_64"
    glibc: tuple[int, int] | None = None
    branch: int | None = None
    """The kernel driver's. With a forward-compatibility libcuda, `driver` is that library's."""
    wsl: bool = False


def machine_of(snapshot: Snapshot) -> Machine:
    try:
        gpus = visible_gpus(snapshot) or snapshot.gpus.require()
    except NotKnown:
        gpus = snapshot.gpus.value or ()
    kinds: dict[Capability, str] = {}
    for gpu in gpus:
        if gpu.capability:
            kinds.setdefault(gpu.capability, gpu.name)
    host = snapshot.host.value
    glibc = major_minor(host.glibc or "") if host else None
    driver, architecture = snapshot.driver.value, (host and host.machine) or "x86_64"
    branch = branch_of(driver.version) if driver else None
    return Machine(_driver(snapshot), kinds, architecture, glibc, branch, bool(host and host.wsl))


def machine_for_target(target: Target) -> Machine:
    """Return a machine with a target's oldest driver and every GPU that it is meant for."""
    gpus = {capability: f"sm {dotted(capability)}" for capability in target.capabilities}
    return Machine(DriverCuda(target.driver_cuda), gpus)


def _driver(snapshot: Snapshot) -> DriverCuda | None:
    try:
        driver = driver_in_effect(snapshot)
    except NotKnown:
        return None
    return driver.cuda or _cuda_of(branch_of(driver.version) or 0)


def with_the_drivers_own_libcuda(machine: Machine) -> Machine:
    """A container does not get the forward-compatibility libcuda that a shell has."""
    own = _cuda_of(machine.branch or 0)
    is_known = machine.branch in DRIVER_BRANCHES.values()
    if own and machine.driver and is_known:
        return machine._replace(driver=min(own, machine.driver))
    return machine


def _cuda_of(branch: int) -> DriverCuda | None:
    reached = (DriverCuda(cuda) for cuda, least in DRIVER_BRANCHES.items() if least <= branch)
    return max(reached, default=None)
