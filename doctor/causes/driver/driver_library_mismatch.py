"""The driver's libraries and its kernel module are of different versions.

An upgrade replaces the libraries at once, and the module only at the next boot. Less often,
a library of an earlier driver was left where the loader finds it first.

Seen as: `Driver/library version mismatch`
Remedy: reboot, or keep the stale library from being loaded.
Source: `NVML_ERROR_LIB_RM_VERSION_MISMATCH` in `nvml.h`.
"""

from collections.abc import Iterator

from doctor.analysis.driver import copies_of, foreign_libcuda, how_it_is_found, is_surely_loaded
from doctor.analysis.stack import require_nvidia
from doctor.causes.host import wsl
from doctor.data import nvml
from doctor.data.libraries import COMPATIBILITY_SWITCH, LIBCUDA, LIBNVML
from doctor.findings import Cause, Finding, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy
from doctor.remedies.driver import prefer_drivers_own
from doctor.snapshot.machine import DriverLibrary
from doctor.snapshot.model import Snapshot

cause = Cause(
    "driver-library-mismatch",
    __doc__,
    order=240,
    tags=Tag.STOPS_CONTAINER | Tag.BREAKS_CUDA | Tag.HIDES_GPUS,
    priority=Priority.DRIVER,
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    require_nvidia(snapshot)
    faults = snapshot.nvml_faults.require()
    if fault := next((f for f in faults if f.code == nvml.VERSION_MISMATCH), None):
        yield _nvml_refuses(snapshot, fault.message)
    elif snapshot.driver.state != "absent":
        yield from older_libcuda(snapshot, compat=False)


cause.fixed_signature(
    "Driver/library version mismatch",
    "NVML/RM version mismatch",
    "LibRmVersionMismatch",
    "NVRM: API mismatch",
    example="Failed to initialize NVML: Driver/library version mismatch",
    title="The NVIDIA driver's libraries and its loaded kernel module are of different versions",
    remedy=Remedy("Reboot the host, which loads the module of the driver that is now installed"),
    role=Role.FATAL,
    in_info=True,
)


def older_libcuda(snapshot: Snapshot, *, compat: bool) -> Iterator[Finding]:
    """Find an older libcuda than the driver's: a forward-compatibility one, or any other."""
    library, lead = foreign_libcuda(snapshot) or (None, 0)
    if library and lead <= 0 and _is_compat(library) == compat:
        yield Finding(
            Severity.error_if(lead < 0 and is_surely_loaded(library)),
            f"libcuda {library.version} would be loaded, but the driver is "
            f"{snapshot.driver.require().version}",
            (
                how_it_is_found(library),
                "A libcuda works with its own driver, or with an older branch",
            ),
            prefer_drivers_own(snapshot, LIBCUDA),
            follows=(wsl.cause,),
        )


def _nvml_refuses(snapshot: Snapshot, message: str) -> Finding:
    module, host = snapshot.driver.value, snapshot.host.value
    copies = copies_of(snapshot, LIBNVML) if snapshot.driver_libraries.value else []
    lines = [message, *map(how_it_is_found, copies[:1])]
    lines += [f"The kernel module that runs is {module.version}"] if module else []
    if module and any(copy.version == module.version for copy in copies[1:]):
        remedy = prefer_drivers_own(snapshot, LIBNVML)
    elif host and host.container:
        remedy = Remedy(
            "If nvidia-smi fails on the host too, reboot the host. Otherwise take the driver's "
            "libraries out of the image, and start the container anew"
        )
    else:
        remedy = Remedy("Reboot when nothing needs the machine, to load the new kernel module")
    title = "The NVIDIA driver's libraries do not match its kernel module"
    return Finding(Severity.ERROR, title, tuple(lines), remedy)


def _is_compat(library: DriverLibrary) -> bool:
    return "compat" in library.path or library.found_by == COMPATIBILITY_SWITCH
