"""Whether the share of the GPU that vLLM takes is free, and leaves enough beside it."""

from __future__ import annotations

from collections.abc import Iterator
from math import floor

from doctor.analysis.gpus import is_crowded, is_in_use, visible_gpus
from doctor.analysis.launch.hardware import taken_gpus
from doctor.analysis.launch.release import has_trait, serving_of
from doctor.analysis.launch.settings import GPU_MEMORY_UTILIZATION, launch_flags, settings_of
from doctor.analysis.launch.shape import shape_of
from doctor.analysis.memory.budget import (
    CACHE_BYTES,
    Budget,
    GpuMemory,
    gpu_memory_of,
    launch_budget,
)
from doctor.analysis.memory.estimate import in_gib
from doctor.analysis.sizes import GIB
from doctor.data.launch_traits import WARMS_LINEAR_ATTENTION
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.variables import only_these_gpus
from doctor.rules import gpu_choice
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

# Qwen3.5 on a 32 GB GPU failed with 2.7 GiB free beside vLLM's share, and ran with 4.3. From
# discussion 3 of Qwen/Qwen3.5-35B-A3B-GPTQ-Int4 on Hugging Face.
_THIN_FOR_AUTOTUNING, _ENOUGH_FOR_AUTOTUNING = 3.5 * GIB, 4.2 * GIB
_MARGIN, _MOST_ADVISED, _LEAST_ADVISED = 0.3 * GIB, 0.95, 0.05
_CONSEQUENCES = {
    "demands": "vLLM refuses that as its worker starts, in vllm/v1/worker",
    "assumes": "vLLM runs out of memory as it makes the cache, in vllm/worker/cache_engine.py",
}


@rule("gpu-busy")
def gpu_busy(snapshot: Snapshot) -> Iterator[Finding]:
    try:
        room = gpu_memory_of(snapshot, settings_of(snapshot))
    except NotKnown:
        yield from gpu_choice.gpu_busy.judge(snapshot)
        return
    locked = [gpu for gpu in taken_gpus(snapshot) if gpu_choice.is_locked(gpu, snapshot)]
    gpu = locked[0] if locked else room.gpu
    if room.method in _CONSEQUENCES and room.unasked.likely < 0:
        certain = room.unasked.high < 0 and (
            room.method == "demands" or CACHE_BYTES not in launch_flags(snapshot)
        )
        title = f"vLLM asks for {in_gib(room.asked.likely)} GiB of GPU {gpu.index}"
        title += f", and {room.free.at_least(0)} is free"
        lines = [_CONSEQUENCES[room.method]]
    elif locked or (is_crowded(gpu, room.others) and room.asked.likely > room.free.likely):
        certain, title, lines = False, f"GPU {gpu.index} is in use already", []
    else:
        return
    held = (
        gpu_choice.occupied(gpu, snapshot)
        if locked or is_in_use(gpu)
        else "CUDA itself takes part of each GPU"
    )
    yield Finding(
        Severity.error_if(certain), title, (held, *lines), _make_room(snapshot, room, bool(locked))
    )


@rule("cuda-graph-oom")
def cuda_graph_oom(snapshot: Snapshot) -> Iterator[Finding]:
    budget = launch_budget(snapshot)
    if (
        not budget.counts_graphs
        and _fills_its_share(snapshot, budget)
        and budget.room.unasked.likely >= 0 > budget.headroom.likely
    ):
        yield Finding(
            Severity.WARNING,
            "Too little may be left beside vLLM's share to capture CUDA graphs",
            (
                f"They take {budget.graphs}, which this release does not count in its share",
                _beside(budget),
            ),
            _lower_share(snapshot, budget, "or pass --enforce-eager"),
        )


@rule("runtime-oom")
def runtime_oom(snapshot: Snapshot) -> Iterator[Finding]:
    budget = launch_budget(snapshot)
    if (
        _fills_its_share(snapshot, budget)
        and _autotunes(snapshot)
        and budget.room.unasked.likely < _THIN_FOR_AUTOTUNING
    ):
        lines = [
            _beside(budget),
            "Triton tunes this model's linear attention on first use, outside that share",
        ]
        lines += ["This release tunes it as it starts, which lessens the risk"] * bool(
            has_trait(snapshot, WARMS_LINEAR_ATTENTION)
        )
        yield Finding(
            Severity.WARNING,
            "The headroom is thin: a request may run out of memory after a good start",
            tuple(lines),
            _lower_share(snapshot, budget, "since a shorter context frees nothing"),
        )


def safe_share(snapshot: Snapshot, budget: Budget) -> float:
    """The most that leaves room for what vLLM does not count."""
    uncounted = 0 if budget.counts_graphs else budget.graphs.likely
    wanted = max(uncounted + _MARGIN, _ENOUGH_FOR_AUTOTUNING if _autotunes(snapshot) else 0)
    return _share_leaving(budget.room, wanted)


def _share_leaving(room: GpuMemory, wanted: float) -> float:
    share = room.share.likely + (room.unasked.likely - wanted) / room.total.likely
    return min(floor(share * 100) / 100, _MOST_ADVISED)


def _fills_its_share(snapshot: Snapshot, budget: Budget) -> bool:
    return (
        bool(budget.length)
        and budget.cache.likely > 0
        and CACHE_BYTES not in launch_flags(snapshot)
        and budget.room.method != "unknown"
    )


def _autotunes(snapshot: Snapshot) -> bool:
    """A release that warms those kernels up is trusted with its own default share."""
    recurrent = shape_of(snapshot).recurrent
    trusted = (
        has_trait(snapshot, WARMS_LINEAR_ATTENTION) is not False and not settings_of(snapshot).share
    )
    return bool(recurrent and recurrent.is_delta) and not trusted


def _beside(budget: Budget) -> str:
    room = budget.room
    free = f"{room.unasked.at_least(0)} of GPU {room.gpu.index} free"
    return f"A share of {room.share.likely:g} leaves {free}"


def _lower_share(snapshot: Snapshot, budget: Budget, more: str) -> Remedy:
    share = safe_share(snapshot, budget)
    lost = (budget.room.share.likely - share) * budget.room.total.likely
    return Remedy(
        f"Lower {GPU_MEMORY_UTILIZATION}, {more}",
        flags=(GPU_MEMORY_UTILIZATION, f"{share:g}") if 0 < lost < budget.cache.likely else (),
    )


def _make_room(snapshot: Snapshot, room: GpuMemory, locked: bool) -> Remedy:
    idle = [gpu for gpu in visible_gpus(snapshot) if not (is_in_use(gpu) or gpu.mig)]
    alike = [gpu for gpu in idle if gpu.name == room.gpu.name]
    taken = taken_gpus(snapshot)
    if (
        any(map(is_in_use, taken))
        and len(alike) >= len(taken)
        and not serving_of(snapshot).command.container
    ):
        return only_these_gpus(alike[: len(taken)], "Use the free GPUs")
    share = _share_leaving(room, 2 * _MARGIN)
    if locked or share < _LEAST_ADVISED or room.method not in _CONSEQUENCES:
        return Remedy("Wait for the other process, or stop it if it is yours")
    return Remedy("Ask for no more than is free", flags=(GPU_MEMORY_UTILIZATION, f"{share:g}"))
