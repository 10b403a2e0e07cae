"""A stub or a forward-compatibility libcuda is loaded in place of the driver's own.

The toolkit's `stubs` are for linking only. A `compat` libcuda lets an old driver run a newer
CUDA, but not on a GeForce card, and not once the driver is the newer of the two.

Seen as: `CUDA driver is a stub library`, `Error 803: system has unsupported display driver`,
`Error 804: forward compatibility was attempted on non supported HW`
Remedy: take that folder off the library path.
Source: https://docs.nvidia.com/deploy/cuda-compatibility/forward-compatibility.html
"""

from collections.abc import Iterator

from doctor.analysis.driver import (
    copies_of,
    drivers_own_copy,
    foreign_libcuda,
    how_it_is_found,
    is_surely_loaded,
)
from doctor.analysis.gpus import compute_gpus
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.official_image import supports_forward_compatibility
from doctor.analysis.stack import require_nvidia
from doctor.causes.driver import driver_library_mismatch
from doctor.data.libraries import LIBCUDA, LIBNVML
from doctor.findings import Cause, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy
from doctor.remedies.driver import prefer_drivers_own
from doctor.snapshot.model import Snapshot

cause = Cause(
    "compat-lib-mismatch",
    __doc__,
    order=250,
    tags=Tag.STOPS_CONTAINER | Tag.BREAKS_CUDA | Tag.HIDES_GPUS,
    priority=Priority.DRIVER,
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    require_nvidia(snapshot)
    winners = [copy for name in (LIBCUDA, LIBNVML) for copy in copies_of(snapshot, name)[:1]]
    if stubs := [library for library in winners if library.stub]:
        if snapshot.expected_gpus != 0:
            hides = snapshot.gpus.value or drivers_own_copy(snapshot, stubs[0].name)
            yield Finding(
                Severity.error_if(hides),
                f"The {stubs[0].name} that would be loaded is a stub, which runs nothing",
                tuple(map(how_it_is_found, stubs)),
                prefer_drivers_own(snapshot, stubs[0].name),
            )
    elif snapshot.driver.state != "absent":
        yield from driver_library_mismatch.older_libcuda(snapshot, compat=True)
        yield from _newer_libcuda(snapshot)


@cause.signature(
    "unsupported display driver / cuda driver combination",
    "cudaErrorSystemDriverMismatch",
    "forward compatibility was attempted on non supported HW",
    "CUDA driver is a stub library",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
    "CUDA_ERROR_COMPAT_NOT_SUPPORTED",
    "Error 803:",
    "Error 804:",
    example="RuntimeError: Error 804: forward compatibility was attempted on non supported HW",
    role=Role.FATAL,
)
def _foreign_libcuda(_: MatchContext) -> Match:
    return Match(
        "The libcuda that was loaded does not belong to the host's driver",
        Remedy(
            "Keep CUDA's compat and stubs folders off LD_LIBRARY_PATH and out of "
            "/etc/ld.so.conf.d, or put the driver's own folder first on LD_LIBRARY_PATH: "
            "/usr/lib/x86_64-linux-gnu, or /usr/local/nvidia/lib64 in a pod. If the driver was "
            "just updated, reboot"
        ),
        follows=(driver_library_mismatch.cause,),
    )


def _newer_libcuda(snapshot: Snapshot) -> Iterator[Finding]:
    library, lead = foreign_libcuda(snapshot) or (None, 0)
    if library is None or lead <= 0:
        return
    if consumer := [g for g in compute_gpus(snapshot) if not supports_forward_compatibility(g)]:
        yield Finding(
            Severity.error_if(is_surely_loaded(library)),
            f"Forward compatibility, with libcuda {library.version}, does not work on this GPU",
            (
                how_it_is_found(library),
                f"It is for data-centre GPUs, and this is an {consumer[0].name}",
            ),
            prefer_drivers_own(snapshot, LIBCUDA),
        )
