"""Which of the driver's libraries would be loaded, and how they relate to the kernel module."""

from __future__ import annotations

from doctor.analysis.link_faults import file_name
from doctor.data.libraries import COMPATIBILITY_SWITCH, LIBCUDA, compatibility_is_on
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import DriverLibrary
from doctor.snapshot.model import Snapshot


def branch_of(version: str) -> int | None:
    first = version.partition(".")[0]
    return int(first) if first.isdecimal() and 3 <= len(first) <= 6 else None


def copies_of(snapshot: Snapshot, name: str) -> list[DriverLibrary]:
    """The one that wins comes first."""
    return [library for library in snapshot.driver_libraries.require() if library.name == name]


def require_the_drivers_own_libcuda(snapshot: Snapshot) -> None:
    """A forward-compatibility libcuda can lift the driver's limits, on some GPUs."""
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
