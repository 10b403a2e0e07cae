"""Whether the weights and one request fit. It is an error only if even the best case fails."""

from __future__ import annotations

from collections.abc import Iterator
from math import floor

from doctor.analysis.gpus import usable_gpu_count
from doctor.analysis.launch.hardware import capability_if_known
from doctor.analysis.launch.precision import element_bytes, quant_format_of
from doctor.analysis.launch.settings import (
    GPU_MEMORY_UTILIZATION,
    LENGTH,
    TP,
    Settings,
    gpus_wanted,
    launch_flags,
    settings_of,
)
from doctor.analysis.launch.shape import shape_of
from doctor.analysis.launch.splits import working_sizes
from doctor.analysis.memory.budget import (
    BLOCKS,
    CACHE_BYTES,
    Budget,
    budget_of,
    fits_itself,
    launch_budget,
    longest_context,
)
from doctor.analysis.memory.estimate import Estimate, in_gib
from doctor.analysis.memory.weights import share_of_layers
from doctor.findings import Finding, Remedy, Severity
from doctor.rules.launch.headroom import safe_share
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

_LEAST_USEFUL_CONTEXT, _MOST_GPUS = 1024, 64
_FP8_IN_EVERY_RELEASE = 80


@rule("weights-oom")
def weights_oom(snapshot: Snapshot) -> Iterator[Finding]:
    budget = launch_budget(snapshot)
    left = budget.room.free - budget.weights
    if left.likely < 0:
        yield Finding(
            Severity.error_if(left.high < 0),
            f"The weights {'do' if left.high < 0 else 'may'} not fit: {budget.weights} on each GPU",
            (_has(budget), *_unfamiliar(snapshot)),
            _more_room(snapshot, budget),
            follows=("gpu-busy",) if budget.weights.likely < budget.room.total.likely else (),
        )


@rule("kv-cache-too-small")
def kv_cache_too_small(snapshot: Snapshot) -> Iterator[Finding]:
    budget, flags = launch_budget(snapshot), launch_flags(snapshot)
    if BLOCKS in flags:
        raise NotKnown(f"{BLOCKS} sets the size of the cache")
    left = budget.room.free - budget.weights
    if left.likely < 0 and (left.high < 0 or budget.spare.high >= 0):
        return
    if CACHE_BYTES in flags and (over := left - budget.activations - budget.cache).likely < 0:
        yield Finding(
            Severity.error_if(over.high < 0),
            f"{CACHE_BYTES} asks for {budget.cache}, and {left - budget.activations} is left",
            (_has(budget), f"The weights take {budget.weights}"),
            Remedy("Leave it out, and vLLM sizes the cache", remove=flags.spellings(CACHE_BYTES)),
            id="warmup-oom",
        )
    elif budget.length and budget.spare.likely < 0:
        yield _too_small(snapshot, budget)


def _too_small(snapshot: Snapshot, budget: Budget) -> Finding:
    certain, longest = budget.spare.high < 0, longest_context(snapshot)
    length = _advisable(longest)
    if longest.likely < 1 or fits_itself(snapshot):
        title = f"{'No' if certain else 'Probably no'} memory is left for the KV cache"
    else:
        request = f"one request of {budget.length:,} tokens"
        title = f"The KV cache {'cannot' if certain else 'may not'} hold {request}"
    remedy = Remedy(
        f"Lower {LENGTH}. To keep the length, use more GPUs or an FP8 cache",
        flags=(LENGTH, str(length)),
    )
    return Finding(
        Severity.error_if(certain),
        title,
        (
            f"It gets {budget.cache.at_least(0)}, and that request needs {budget.needed}",
            f"The longest context that fits is {longest.in_tokens()}",
            f"{_has(budget)}, and vLLM's share is {budget.room.share.likely:g}",
            f"The weights take {budget.weights}",
            *_unfamiliar(snapshot),
        ),
        remedy if length and not fits_itself(snapshot) else _more_room(snapshot, budget),
        follows=("weights-oom",),
    )


def _advisable(longest: Estimate) -> int:
    """A round length that fits the worst case, or failing that most of the likely one; or 0."""
    length = longest.low if longest.low >= longest.likely / 3 else longest.likely / 2
    return floor(length / _LEAST_USEFUL_CONTEXT) * _LEAST_USEFUL_CONTEXT


def _has(budget: Budget) -> str:
    room = budget.room
    others = (
        f", of which other processes hold {in_gib(room.others)}" if room.others > 1 << 26 else ""
    )
    return f"GPU {room.gpu.index}, {room.gpu.name}, has {in_gib(room.total.likely)} GiB{others}"


def _unfamiliar(snapshot: Snapshot) -> tuple[str, ...]:
    line = "This architecture's layout is not known to vllm-doctor, so the range is wide"
    return () if shape_of(snapshot).familiar else (line,)


def _serves(snapshot: Snapshot, settings: Settings) -> bool:
    budget = budget_of(
        snapshot, settings, 4 * _LEAST_USEFUL_CONTEXT if launch_budget(snapshot).length else None
    )
    return budget.spare.likely >= 0


def _more_room(snapshot: Snapshot, budget: Budget) -> Remedy:
    settings = settings_of(snapshot)
    share = safe_share(snapshot, budget)
    roomier = settings._replace(share=share) if share > budget.room.share.likely else settings
    if roomier != settings and _serves(snapshot, roomier):
        return Remedy("Give vLLM more of the GPU", flags=(GPU_MEMORY_UTILIZATION, f"{share:g}"))
    larger = (tp for tp in working_sizes(snapshot, settings, _MOST_GPUS) if tp > settings.tp)
    enough = next((tp for tp in larger if _serves(snapshot, roomier._replace(tp=tp))), None)
    count = gpus_wanted(snapshot, settings._replace(tp=enough)) if enough else 0
    if enough and count <= usable_gpu_count(snapshot):
        return Remedy(f"Split the model over {count} GPUs", flags=(TP, str(enough)))
    ways = [
        *_smaller_checkpoints(snapshot, budget),
        f"{count} GPUs like this one" if count else "larger GPUs",
    ]
    return Remedy(f"Use {', or '.join(ways)}")


def _smaller_checkpoints(snapshot: Snapshot, budget: Budget) -> Iterator[str]:
    """The largest format that fits the GPUs which are there."""
    packing, settings = quant_format_of(snapshot), settings_of(snapshot)
    now = packing.bits_per_weight if packing and packing.bits else 8 * element_bytes(snapshot)
    most = usable_gpu_count(snapshot) // gpus_wanted(snapshot, settings._replace(tp=1))
    tp = max([settings.tp, *working_sizes(snapshot, settings, most)])
    spread = budget_of(snapshot, settings._replace(tp=tp), 1)
    for name, bits in (("an FP8", 8), ("a 4-bit", 4.25)):
        saved = spread.weights.likely * share_of_layers(snapshot) * (1 - bits / now)
        runs = bits < 8 or (capability_if_known(snapshot) or 0) >= _FP8_IN_EVERY_RELEASE
        if runs and bits < now and spread.cache.likely + saved > 0:
            size = in_gib(spread.weights.likely - saved)
            yield f"{name} checkpoint of the model (about {size} GiB a GPU with {TP} {tp})"
            return
