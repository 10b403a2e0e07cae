"""Which of the driver's libraries would be loaded, and how they relate to the kernel module."""

from doctor.analysis.link_faults import file_name
from doctor.data.libraries import COMPATIBILITY_SWITCH, LIBCUDA, compatibility_is_on
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import DriverLibrary
from doctor.snapshot.model import Snapshot


def branch_of(version: str) -> int | None:
    """The driver's branch: 550 for `550.144.03`. None for any other kind of version."""
    first = version.partition(".")[0]
    return int(first) if first.isdecimal() and 3 <= len(first) <= 6 else None


def copies_of(snapshot: Snapshot, name: str) -> list[DriverLibrary]:
    """Every copy of a driver library that the loader can find, the one that it takes first."""
    return [library for library in snapshot.driver_libraries.require() if library.name == name]


def require_the_drivers_own_libcuda(snapshot: Snapshot) -> None:
    """Raise `NotKnown` if a forward-compatibility libcuda may lift the driver's limits."""
    if compatibility_is_on(snapshot.env.require()):
        raise NotKnown(f"{COMPATIBILITY_SWITCH} may load a newer libcuda than the driver's")
    linkage = snapshot.linkage.value
    paths = [library.path for library in linkage.libraries] if linkage else []
    if snapshot.driver_libraries.value:
        paths += [library.path for library in copies_of(snapshot, LIBCUDA)[:1]]
    own = branch_of(snapshot.driver.require().version)
    for path in paths:
        branch = branch_of(file_name(path).removeprefix("libcuda.so."))
        if branch and own and branch > own:
            raise NotKnown(f"{path}, a forward-compatibility library, is in use")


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
