"""Whether the driver's libraries that get loaded belong to the driver that runs."""

from __future__ import annotations

import re
from collections.abc import Iterator

from doctor.analysis.driver import branch_of, copies_of
from doctor.analysis.gpus import visible_gpus
from doctor.analysis.stack import require_nvidia
from doctor.data import nvml
from doctor.data.libraries import COMPATIBILITY_SWITCH, LIBCUDA, LIBNVML
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.variables import with_first, without_entries
from doctor.rules.rule import rule
from doctor.snapshot.machine import DriverLibrary
from doctor.snapshot.model import Snapshot


@rule("driver-library-mismatch")
def driver_library_mismatch(snapshot: Snapshot) -> Iterator[Finding]:
    """The driver's libraries and its kernel module are of different versions.

    An upgrade replaces the libraries at once, and the module only at the next boot. Less often,
    a library of an earlier driver was left where the loader finds it first.

    Seen as: `Driver/library version mismatch`
    Remedy: reboot, or keep the stale library from being loaded.
    Source: `NVML_ERROR_LIB_RM_VERSION_MISMATCH` in `nvml.h`.
    """
    require_nvidia(snapshot)
    faults = snapshot.nvml_faults.require()
    if fault := next((f for f in faults if f.code == nvml.VERSION_MISMATCH), None):
        yield _nvml_refuses(snapshot, fault.message)
    elif snapshot.driver.state != "absent":
        yield from _older_libcuda(snapshot, compat=False)


@rule("compat-lib-mismatch")
def compat_lib_mismatch(snapshot: Snapshot) -> Iterator[Finding]:
    """A stub or a forward-compatibility libcuda is loaded in place of the driver's own.

    The toolkit's `stubs` are for linking only. A `compat` libcuda lets an old driver run a newer
    CUDA, but not on a GeForce card, and not once the driver is the newer of the two.

    Seen as: `CUDA driver is a stub library`, `Error 803: system has unsupported display driver`,
    `Error 804: forward compatibility was attempted on non supported HW`
    Remedy: take that folder off the library path.
    Source: https://docs.nvidia.com/deploy/cuda-compatibility/forward-compatibility.html
    """
    require_nvidia(snapshot)
    winners = [copy for name in (LIBCUDA, LIBNVML) for copy in copies_of(snapshot, name)[:1]]
    if stubs := [library for library in winners if library.stub]:
        if snapshot.expected_gpus != 0:
            hides = snapshot.gpus.value or _the_drivers_own(snapshot, stubs[0].name)
            yield Finding(
                Severity.error_if(hides),
                f"The {stubs[0].name} that would be loaded is a stub, which runs nothing",
                tuple(map(_found, stubs)),
                _prefer_the_drivers_own(snapshot, stubs[0].name),
            )
    elif snapshot.driver.state != "absent":
        yield from _older_libcuda(snapshot, compat=True)
        yield from _newer_libcuda(snapshot)


def _nvml_refuses(snapshot: Snapshot, message: str) -> Finding:
    module, host = snapshot.driver.value, snapshot.host.value
    copies = copies_of(snapshot, LIBNVML) if snapshot.driver_libraries.value else []
    lines = [message, *map(_found, copies[:1])]
    lines += [f"The kernel module that runs is {module.version}"] if module else []
    if module and any(copy.version == module.version for copy in copies[1:]):
        remedy = _prefer_the_drivers_own(snapshot, LIBNVML)
    elif host and host.container:
        remedy = Remedy(
            "If nvidia-smi fails on the host too, reboot the host. Otherwise take the driver's "
            "libraries out of the image, and start the container anew"
        )
    else:
        remedy = Remedy("Reboot when nothing needs the machine, to load the new kernel module")
    title = "The NVIDIA driver's libraries do not match its kernel module"
    return Finding(Severity.ERROR, title, tuple(lines), remedy)


def _foreign_libcuda(snapshot: Snapshot) -> tuple[DriverLibrary, int] | None:
    """The libcuda that wins, if it is another driver's, and by how many branches it is newer."""
    library = next(iter(copies_of(snapshot, LIBCUDA)), None)
    if library is None or library.version is None:
        return None
    # If NVML itself fails, that says more than the names of files do.
    snapshot.gpus.require()
    version = snapshot.driver.require().version
    ours, its = branch_of(version), branch_of(library.version)
    return (library, its - ours) if ours and its and library.version != version else None


def _older_libcuda(snapshot: Snapshot, *, compat: bool) -> Iterator[Finding]:
    library, lead = _foreign_libcuda(snapshot) or (None, 0)
    if library and lead <= 0 and _is_compat(library) == compat:
        yield Finding(
            Severity.error_if(lead < 0 and _surely_loaded(library)),
            f"libcuda {library.version} would be loaded, but the driver is "
            f"{snapshot.driver.require().version}",
            (_found(library), "A libcuda works with its own driver, or with an older branch"),
            _prefer_the_drivers_own(snapshot, LIBCUDA),
            follows=("wsl",),
        )


def _newer_libcuda(snapshot: Snapshot) -> Iterator[Finding]:
    library, lead = _foreign_libcuda(snapshot) or (None, 0)
    if library is None or lead <= 0:
        return
    if consumer := [g for g in visible_gpus(snapshot) if re.search("GeForce|TITAN", g.name)]:
        yield Finding(
            Severity.error_if(_surely_loaded(library)),
            f"Forward compatibility, with libcuda {library.version}, does not work on this GPU",
            (_found(library), f"It is for data-centre GPUs, and this is an {consumer[0].name}"),
            _prefer_the_drivers_own(snapshot, LIBCUDA),
        )


def _is_compat(library: DriverLibrary) -> bool:
    return "compat" in library.path or library.found_by == COMPATIBILITY_SWITCH


def _surely_loaded(library: DriverLibrary) -> bool:
    """vLLM changes the library path after its own start, so only some of its processes follow."""
    return library.found_by != COMPATIBILITY_SWITCH


def _found(library: DriverLibrary) -> str:
    return f"{library.path} comes first, through {library.found_by}"


def _is_sound(snapshot: Snapshot, library: DriverLibrary) -> bool:
    driver = snapshot.driver.value
    return not library.stub and (driver is None or library.version in (None, driver.version))


def _the_drivers_own(snapshot: Snapshot, name: str) -> DriverLibrary | None:
    return next((copy for copy in copies_of(snapshot, name) if _is_sound(snapshot, copy)), None)


def _prefer_the_drivers_own(snapshot: Snapshot, name: str) -> Remedy:
    copies, own = copies_of(snapshot, name), _the_drivers_own(snapshot, name)
    ahead = copies[: copies.index(own)] if own else copies[:1]
    summary = f"Let the driver's own {name} be loaded"
    if all(copy.found_by == COMPATIBILITY_SWITCH for copy in ahead):
        return Remedy(summary, env={COMPATIBILITY_SWITCH: ""})
    if all(copy.found_by == "LD_PRELOAD" for copy in ahead):
        stem = name.removesuffix(".1")
        return without_entries(snapshot, "LD_PRELOAD", lambda entry: stem in entry, summary)
    # Any other folder may hold libraries that are needed.
    folders = {copy.folder for copy in ahead}
    if all(c.found_by == "LD_LIBRARY_PATH" and re.search("stubs|compat", c.folder) for c in ahead):
        return without_entries(snapshot, "LD_LIBRARY_PATH", folders.__contains__, summary)
    if own:
        return with_first(snapshot, "LD_PRELOAD", f"{own.folder}/{name}", summary)
    return Remedy(f"Install the driver's own {name}, and keep the loader from {ahead[0].folder}")
