"""Whether the GPUs, and the fabric that joins them, are in working order."""

from __future__ import annotations

from collections.abc import Iterator

from doctor.analysis.gpus import launch_size, numbered, visible_gpus
from doctor.analysis.stack import require_nvidia
from doctor.data import nvml
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.system import OPEN_EVERY_GPU
from doctor.remedies.variables import only_these_gpus
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Gpu, NvmlFault
from doctor.snapshot.model import Snapshot

_KERNEL_LOG = ("sudo", "journalctl", "--dmesg", "--grep", "NVRM")


@rule("gpu-unhealthy")
def gpu_unhealthy(snapshot: Snapshot) -> Iterator[Finding]:
    """A GPU is lost, faulty or closed to this user, or the driver hangs or crashes when asked.

    vLLM puts the same questions to NVML as it starts, about every GPU, even one that
    `CUDA_VISIBLE_DEVICES` hides. No package can mend this.

    Seen as: `GPU is lost`, `Failed to initialize NVML: Unknown Error`, `Xid 79`,
    `NVMLError_NoPermission`
    Remedy: read the driver's messages in the kernel log, then reset the GPU or reboot.
    Source: `nvmlReturn_t` in `nvml.h`, and `log_warnings` in `vllm/platforms/cuda.py`.
    """
    require_nvidia(snapshot)
    faults = [f for f in snapshot.nvml_faults.require() if f.code != nvml.VERSION_MISMATCH]
    if faults:
        title, remedy = _explained(snapshot, faults)
        lines = tuple(fault.message for fault in faults)
        yield Finding(Severity.ERROR, title, lines, remedy, follows=("compat-lib-mismatch",))
        return
    gpus = visible_gpus(snapshot)
    if closed := [gpu for gpu in gpus if gpu.compute_mode == nvml.PROHIBITED]:
        ids = ",".join(str(gpu.index) for gpu in closed)
        yield Finding(
            Severity.error_if(closed[0] in gpus[: launch_size(snapshot)]),
            f"No program may use {numbered(closed)}",
            ("The compute mode is Prohibited",),
            _avoid(gpus, closed)
            or Remedy(
                "Open it, unless an administrator closed it for a reason",
                (("sudo", "nvidia-smi", "-i", ids, "-c", "DEFAULT"),),
                undo=(("sudo", "nvidia-smi", "-i", ids, "-c", "PROHIBITED"),),
            ),
        )
    if worn := [gpu for gpu in gpus if gpu.remapping_failed]:
        yield Finding(
            Severity.WARNING,
            f"The memory of {numbered(worn)} has faults that cannot be mapped out",
            ("NVML reports that row remapping has failed",),
            _avoid(gpus, worn) or Remedy("Have the GPU tested and replaced"),
        )


@rule("fabric-manager")
def fabric_manager(snapshot: Snapshot) -> Iterator[Finding]:
    """The GPUs are joined by NVSwitch, and its fabric manager is not up.

    Until it is, CUDA does not start on any of them, though nvidia-smi lists them all. The fabric
    manager runs on the host, and has to have the driver's exact version.

    Seen as: `Error 802: system not yet initialized`
    Remedy: install and start nvidia-fabricmanager on the host.
    Source: https://docs.nvidia.com/datacenter/tesla/fabric-manager-user-guide/index.html
    """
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
            (("sudo", "systemctl", "start", "nvidia-fabricmanager"),),
            undo=(("sudo", "systemctl", "stop", "nvidia-fabricmanager"),),
        ),
    )


def _state(gpu: Gpu) -> str:
    failed = f"completed, with NVML error {gpu.fabric_status}"
    return nvml.FABRIC_WAITING.get(gpu.fabric_state or 0, failed)


def _explained(snapshot: Snapshot, faults: list[NvmlFault]) -> tuple[str, Remedy]:
    first, host = faults[0], snapshot.host.value
    in_container = bool(host and host.container)
    reboot = "Read the driver's messages on the host, then reset the GPU or reboot"
    look = () if in_container else (_KERNEL_LOG,)
    if first.hung:
        slow = ". If nvidia-smi answers and is only slow, run again with a longer --timeout"
        return "The NVIDIA driver does not answer", Remedy(reboot + slow, look)
    if first.gpu is not None:
        lost = ", ".join(str(fault.gpu) for fault in faults)
        if all(fault.code == nvml.NO_PERMISSION for fault in faults):
            # NVML counts such a GPU (`nvmlDeviceGetCount_v2` in nvml.h), and vLLM asks its name.
            return f"vLLM asks about GPU {lost}, which this user may not open", OPEN_EVERY_GPU
        return f"The driver cannot reach GPU {lost}", Remedy(reboot, look)
    if first.code == nvml.NO_PERMISSION:
        remedy = Remedy("Join the group that owns /dev/nvidia*", (("ls", "-l", "/dev/nvidiactl"),))
        return "This user may not open the GPUs", remedy
    if first.code and in_container:
        summary = "If nvidia-smi works on the host, restart the container to give it the GPUs again"
        return "This container cannot reach the NVIDIA driver", Remedy(summary)
    return "The NVIDIA driver fails when asked about the GPUs", Remedy(reboot, look)


def _avoid(gpus: tuple[Gpu, ...], bad: list[Gpu]) -> Remedy | None:
    sound = [gpu for gpu in gpus if gpu not in bad]
    return only_these_gpus(sound, "Use the other GPUs") if sound else None
