"""Which GPUs vLLM would see, and which of them are taken."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from doctor.analysis.cache import per_snapshot
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Gpu, GpuProcess
from doctor.snapshot.model import Snapshot

DEFAULT_UTILIZATION = 0.9
"""The default of `--gpu-memory-utilization` in vLLM 0.8.5. In 0.35.0 it is higher."""


class Selection(NamedTuple):
    """The GPUs that `CUDA_VISIBLE_DEVICES` selects, in its order."""

    gpus: tuple[Gpu, ...]
    dropped: tuple[str, ...] = ()
    """The entry of `CUDA_VISIBLE_DEVICES` that CUDA cannot place, and those after it."""


@per_snapshot
def selection(snapshot: Snapshot) -> Selection:
    """What `CUDA_VISIBLE_DEVICES` leaves. CUDA stops at the first entry that it cannot place.

    Source: "CUDA Environment Variables" in the CUDA programming guide.
    """
    gpus = snapshot.gpus.require()
    value = snapshot.env.require().get("CUDA_VISIBLE_DEVICES")
    if value is None:
        return Selection(gpus)
    entries = [entry.strip() for entry in value.split(",")]
    visible: list[Gpu] = []
    for position, entry in enumerate(entries):
        matches = _named_by(entry, gpus)
        if entry.startswith("MIG-") and matches:
            if matches[0] not in visible:
                visible.append(matches[0])
        elif len(matches) == 1 and matches[0] not in visible:
            visible += matches
        else:
            return Selection(tuple(visible), tuple(entries[position:]))
    return Selection(tuple(visible))


def visible_gpus(snapshot: Snapshot) -> tuple[Gpu, ...]:
    """The GPUs that CUDA would list. A MIG instance stands for the GPU that it is part of."""
    return selection(snapshot).gpus


def _named_by(entry: str, gpus: tuple[Gpu, ...]) -> list[Gpu]:
    if number := re.match(r"\+?(\d{1,9})", entry):
        return [gpu for gpu in gpus if gpu.index == int(number[1])]
    if entry.startswith("GPU-"):
        return [gpu for gpu in gpus if _is_prefix(entry, gpu.uuid)]
    if entry.startswith("MIG-GPU-"):
        # The form of drivers before 470: MIG-<the GPU's UUID>/<instance>/<instance>.
        return _named_by(entry.removeprefix("MIG-").partition("/")[0], gpus)
    if not entry.startswith("MIG-"):
        return []
    parents = [g for g in gpus if any(_is_prefix(entry, uuid) for uuid in g.mig_instances or ())]
    if not parents and any(gpu.mig is not False and gpu.mig_instances is None for gpu in gpus):
        raise NotKnown("CUDA_VISIBLE_DEVICES names MIG instances, and the driver lists none")
    return parents


def _is_prefix(entry: str, uuid: str | None) -> bool:
    return uuid is not None and uuid.lower().startswith(entry.lower())


def capabilities_in_use(snapshot: Snapshot) -> set[tuple[int, int]]:
    """The compute capabilities of the visible GPUs, or none if those are not known."""
    try:
        return {gpu.capability for gpu in visible_gpus(snapshot) if gpu.capability}
    except NotKnown:
        return set()


def launch_size(snapshot: Snapshot) -> int:
    """How many GPUs the launch takes, counted from the first visible one."""
    return snapshot.expected_gpus or 1


def usable_gpu_count(snapshot: Snapshot) -> int:
    """How many GPUs one launch can surely span. MIG instances count as one in all."""
    gpus = visible_gpus(snapshot)
    whole = sum(not gpu.mig for gpu in gpus)
    return whole or int(any(gpu.mig_instances != () for gpu in gpus))


def numbered(gpus: Sequence[Gpu]) -> str:
    """Name GPUs by their numbers, as in `GPUs 0, 1`."""
    return f"{'GPUs' if len(gpus) > 1 else 'GPU'} {', '.join(str(gpu.index) for gpu in gpus)}"


def others_on(gpu: Gpu, snapshot: Snapshot) -> list[GpuProcess]:
    """The processes on a GPU, apart from the one that `--pid` names and its children."""
    launch = snapshot.launch.value
    return [p for p in gpu.processes if not (launch and p.pid in launch.family)]


def memory_taken(gpu: Gpu, snapshot: Snapshot) -> int:
    """The bytes of a GPU that other processes than the examined one hold."""
    others = others_on(gpu, snapshot)
    if len(others) < len(gpu.processes):
        return sum(process.memory or 0 for process in others)
    return max((gpu.memory_used or 0) - (gpu.memory_reserved or 0), 0)


def is_too_full(gpu: Gpu, taken: int) -> bool:
    """Whether `taken` bytes leave too little for vLLM's default GPU memory utilization."""
    return bool(gpu.memory_total and taken > (1 - DEFAULT_UTILIZATION) * gpu.memory_total)


def is_in_use(gpu: Gpu) -> bool:
    return bool(gpu.processes) or is_too_full(gpu, gpu.memory_used or 0)
