"""The GPUs are joined by NVSwitch, and its fabric manager is not up.

Until it is, CUDA does not start on any of them, though nvidia-smi lists them all. The fabric
manager runs on the host, and has to have the driver's exact version.

Seen as: `Error 802: system not yet initialized`
Remedy: install and start nvidia-fabricmanager on the host.
Source: https://docs.nvidia.com/datacenter/tesla/fabric-manager-user-guide/index.html
"""

from collections.abc import Iterator

from doctor.analysis.gpus import visible_gpus
from doctor.analysis.stack import require_nvidia
from doctor.data import nvml
from doctor.findings import Cause, Finding, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy, Run
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Gpu
from doctor.snapshot.model import Snapshot

cause = Cause(
    "fabric-manager",
    __doc__,
    order=270,
    tags=Tag.STOPS_CONTAINER | Tag.BREAKS_CUDA | Tag.HIDES_GPUS,
    priority=Priority.DRIVER,
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    require_nvidia(snapshot)
    gpus, switches = visible_gpus(snapshot), snapshot.nvswitches.require()
    waiting = [gpu for gpu in gpus if gpu.fabric_state in nvml.FABRIC_WAITING]
    rejected = [
        gpu
        for gpu in gpus
        if gpu.fabric_state == nvml.FABRIC_COMPLETED
        and gpu.fabric_status not in (None, 0, nvml.NOT_SUPPORTED)
    ]
    lines = [f"The fabric state of GPU {g.index} is {_state(g)}" for g in (*waiting, *rejected)]
    if switches.manager_running is False:
        lines.insert(0, f"There are {switches.count} NVSwitches, and no nv-fabricmanager process")
    if waiting or rejected:
        # A guest with one GPU passed through can stay at "not started" and still work.
        certain = any(switches.count or g.fabric_state == nvml.FABRIC_IN_PROGRESS for g in waiting)
    elif any(gpu.fabric_state for gpu in gpus) or not switches.count or switches.manager_running:
        return
    elif switches.manager_running is None:
        raise NotKnown("the host's processes cannot be seen from here")
    else:
        certain = True
    driver = snapshot.driver.require()
    summary = f"On the host, install nvidia-fabricmanager {driver.version} and start it"
    host = snapshot.host.value
    yield Finding(
        Severity.error_if(certain),
        "The NVSwitch fabric is not up",
        tuple(lines),
        Remedy(summary)
        if (host and host.container) or switches.manager_running
        else Remedy(
            summary,
            [
                Run(
                    ("sudo", "systemctl", "start", "nvidia-fabricmanager"),
                    undo=("sudo", "systemctl", "stop", "nvidia-fabricmanager"),
                )
            ],
        ),
    )


cause.fixed_signature(
    "system not yet initialized",
    "cudaErrorSystemNotReady",
    "CUDA_ERROR_SYSTEM_NOT_READY",
    "Failed to bind NVLink SHARP",
    "fabric manager NVIDIA GPU driver interface version",
    example="RuntimeError: Error 802: system not yet initialized",
    title="The NVSwitch fabric is not ready: Fabric Manager has not set it up",
    remedy=Remedy(
        "On the host, install nvidia-fabricmanager in the driver's exact version, and start it",
        [Run(("systemctl", "status", "nvidia-fabricmanager"))],
    ),
    role=Role.FATAL,
)


def _state(gpu: Gpu) -> str:
    failed = f"completed, with NVML error {gpu.fabric_status}"
    return nvml.FABRIC_WAITING.get(gpu.fabric_state or 0, failed)
