"""Which of the driver's libraries would be loaded, and how they relate to the kernel module."""

from contextlib import suppress

from msgspec.structs import replace

from doctor.analysis.gpus import visible_gpus
from doctor.analysis.link_faults import file_name
from doctor.analysis.official_image import how_it_starts, supports_forward_compatibility
from doctor.data.kernels import DRIVER_BRANCH_OF_CUDA
from doctor.data.libraries import COMPATIBILITY_SWITCH, LIBCUDA, compatibility_is_on
from doctor.snapshot.cuda import DriverCuda
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Driver, DriverLibrary
from doctor.snapshot.model import Snapshot

_CUDA_OF_BRANCH = {branch: DriverCuda(cuda) for cuda, branch in DRIVER_BRANCH_OF_CUDA.items()}


def branch_of(version: str) -> int | None:
    """The driver's branch: 550 for `550.144.03`. None for any other kind of version."""
    first = version.partition(".")[0]
    return int(first) if first.isdecimal() and 3 <= len(first) <= 6 else None


def copies_of(snapshot: Snapshot, name: str) -> list[DriverLibrary]:
    """Every copy of a driver library that the loader can find, the one that it takes first."""
    ignored = COMPATIBILITY_SWITCH if vllm_ignores_the_switch(snapshot) else None
    libraries = snapshot.driver_libraries.require()
    return [copy for copy in libraries if copy.name == name and copy.found_by != ignored]


def vllm_ignores_the_switch(snapshot: Snapshot) -> bool:
    """Whether `VLLM_ENABLE_CUDA_COMPATIBILITY` is set for a release from before it."""
    variables = snapshot.vllm_variables.value or ()
    return any(each.name == COMPATIBILITY_SWITCH and not each.known for each in variables)


def folder_added_by_vllm(snapshot: Snapshot) -> str | None:
    """The folder with a forward-compatibility libcuda that vLLM puts on the library path."""
    copies = copies_of(snapshot, LIBCUDA) if snapshot.driver_libraries.value else []
    return next((copy.folder for copy in copies if copy.found_by == COMPATIBILITY_SWITCH), None)


def forward_libcuda(snapshot: Snapshot) -> Driver | None:
    """The newer driver whose libcuda is loaded in place of the running one's, if it can work here.

    Its `source` is that file. Raises `NotKnown` if vLLM may load one whose version is not known.
    """
    gpus = snapshot.gpus.value or ()
    with suppress(NotKnown):
        gpus = visible_gpus(snapshot) or gpus
    if gpus and not any(map(supports_forward_compatibility, gpus)):
        return None
    if image := snapshot.published and snapshot.published.image:
        if how_it_starts(snapshot) != "forward":
            return None
        branch = DRIVER_BRANCH_OF_CUDA.get(image.cuda)
        return Driver(str(branch), DriverCuda(image.cuda), source="the image's libcuda")
    libraries, linkage = snapshot.driver_libraries, snapshot.linkage.value
    first = next(iter(copies_of(snapshot, LIBCUDA)), None) if libraries.value else None
    if compatibility_is_on(snapshot.env.require()) and not vllm_ignores_the_switch(snapshot):
        unversioned = first and first.found_by == COMPATIBILITY_SWITCH and not first.version
        if libraries.value is None or unversioned:
            raise NotKnown(f"{COMPATIBILITY_SWITCH} may load a newer libcuda than the driver's")
    paths = [first.path] if first else []
    paths += [library.path for library in linkage.libraries] if linkage else []
    own = branch_of(snapshot.driver.require().version)
    for path in paths:
        version = file_name(path).removeprefix("libcuda.so.")
        if own and (branch := branch_of(version)) and branch > own:
            return Driver(version, _CUDA_OF_BRANCH.get(branch), source=path)
    return None


def driver_in_effect(snapshot: Snapshot) -> Driver:
    """The driver whose version limits the CUDA and the PTX that the launch can use."""
    if forward := forward_libcuda(snapshot):
        return forward
    driver = snapshot.driver.require()
    # NVML reports the CUDA of whichever libcuda the doctor's own process finds
    # (`nvmlSystemGetCudaDriverVersion` in nvml.h), which need not be one that the launch can use.
    of_branch = _CUDA_OF_BRANCH.get(branch_of(driver.version) or 0)
    copies = copies_of(snapshot, LIBCUDA) if snapshot.driver_libraries.value else []
    if of_branch and driver.cuda and copies and copies[0].version:
        return replace(driver, cuda=min(driver.cuda, of_branch))
    return driver


def describe_limit(snapshot: Snapshot) -> str:
    """Name what sets the limit, as in `driver 550.144.03`."""
    if forward := forward_libcuda(snapshot):
        return f"the forward-compatibility libcuda {forward.version}"
    return f"driver {snapshot.driver.require().version}"


def require_the_drivers_own_libcuda(snapshot: Snapshot) -> None:
    """Raise `NotKnown` if a forward-compatibility libcuda may lift the driver's limits."""
    if forward := forward_libcuda(snapshot):
        proof = "a start" if snapshot.published or snapshot.is_image else "--deep"
        raise NotKnown(
            f"{forward.source}, a forward-compatibility library, is in use, and only {proof} shows "
            f"whether it works with driver {snapshot.driver.require().version}"
        )


def foreign_libcuda(snapshot: Snapshot) -> tuple[DriverLibrary, int] | None:
    """The libcuda that wins, if it is another driver's, and by how many branches it is newer."""
    library = next(iter(copies_of(snapshot, LIBCUDA)), None)
    if library is None or library.version is None:
        return None
    # If NVML itself fails, that says more than the names of files do.
    snapshot.gpus.require()
    version = snapshot.driver.require().version
    ours, its = branch_of(version), branch_of(library.version)
    return (library, its - ours) if ours and its and library.version != version else None


def is_surely_loaded(library: DriverLibrary) -> bool:
    """Whether all of vLLM's processes load this copy. When vLLM itself adds the folder to the
    library path, only some do.
    """
    return library.found_by != COMPATIBILITY_SWITCH


def how_it_is_found(library: DriverLibrary) -> str:
    return f"{library.path} comes first, through {library.found_by}"


def drivers_own_copy(snapshot: Snapshot, name: str) -> DriverLibrary | None:
    """The first copy of a library that is no stub and has the running driver's version."""
    return next((copy for copy in copies_of(snapshot, name) if _is_sound(snapshot, copy)), None)


def _is_sound(snapshot: Snapshot, library: DriverLibrary) -> bool:
    driver = snapshot.driver.value
    return not library.stub and (driver is None or library.version in (None, driver.version))
