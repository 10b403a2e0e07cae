"""Which GPUs a container is given on this machine, and what it needs to open them."""

from typing import NamedTuple

from doctor.analysis.container_gpus import instances_named
from doctor.analysis.gpus import selection
from doctor.analysis.stacks.machine import Machine
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import DeviceGroup, Gpu
from doctor.snapshot.model import Snapshot

_MIG_UUID_LENGTH = len("MIG-") + 36


class GpuAccess(NamedTuple):
    ids: tuple[str, ...] = ()
    """GPUs by nvidia-smi's numbers, or MIG instances. None at all stands for every GPU."""
    groups: tuple[DeviceGroup, ...] = ()
    """Those that the image's user has to be added to."""


def gpus_to_pass(snapshot: Snapshot, machine: Machine) -> GpuAccess:
    """The access to the GPUs that the stack was chosen for."""
    host = snapshot.host.value
    # The image's user is in group 0.
    groups = tuple(group for group in host.device_groups if group.gid) if host else ()
    try:
        return GpuAccess(_ids(snapshot, machine), groups)
    except NotKnown:
        return GpuAccess((), groups)


def _ids(snapshot: Snapshot, machine: Machine) -> tuple[str, ...]:
    every = snapshot.gpus.require()
    selected = selection(snapshot).gpus or every
    chosen = [gpu for gpu in selected if gpu.capability in (*machine.gpus, None)]
    entries = snapshot.env.require().get("CUDA_VISIBLE_DEVICES", "").replace(" ", "").split(",")
    if named := [_instance_id(g, n) for g in chosen for n in instances_named(g, entries)]:
        return tuple(named)
    whole = [gpu for gpu in chosen if not gpu.mig]
    # `all` would bring every tenant's instance, and a GPU's number none (`select_devices` in
    # libnvidia-container). CUDA would run on the first.
    if not whole and (divided := [gpu for gpu in chosen if gpu.mig_instances != ()]):
        return (_instance_id(divided[0], 0),)
    # Beside an instance, CUDA lists no whole GPU ("Device Enumeration" in the MIG user guide).
    numbers = sorted(gpu.index for gpu in whole or chosen)
    return tuple(map(str, numbers)) if len(numbers) < len(every) else ()


def _instance_id(gpu: Gpu, position: int) -> str:
    """The container runtime wants a whole UUID, which a saved snapshot does not keep."""
    uuid = gpu.mig_instances[position] if gpu.mig_instances else ""
    return uuid if len(uuid) == _MIG_UUID_LENGTH else f"{gpu.index}:{position}"
