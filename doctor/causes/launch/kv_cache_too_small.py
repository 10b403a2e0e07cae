"""What is left for the KV cache cannot hold one request of full length.

Seen as: `To serve at least one request`, `No available memory for the cache blocks`
Remedy: lower `--max-model-len`, or raise `--gpu-memory-utilization`.
Source: `vllm/v1/core/kv_cache_utils.py`.
"""

from collections.abc import Iterator
from math import floor

from doctor.analysis.launch.settings import GPU_MEMORY_UTILIZATION, LENGTH, launch_flags
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.memory.budget import (
    BLOCKS,
    CACHE_BYTES,
    Budget,
    has_auto_length,
    launch_budget,
    longest_context,
)
from doctor.analysis.memory.estimate import Estimate
from doctor.analysis.memory.headroom import describe_gpu_memory, unfamiliar_model_evidence
from doctor.causes.launch import weights_oom
from doctor.findings import Cause, Finding, Match, Priority, Severity
from doctor.remedies.actions import Remedy, SetFlag
from doctor.remedies.memory import LEAST_USEFUL_CONTEXT, more_gpu_memory
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot
from doctor.symptoms.out_of_memory import logged_utilization

cause = Cause(
    "kv-cache-too-small", __doc__, order=450, priority=Priority.MEMORY_BUDGET, stage="profiling"
)


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    budget = budget_to_judge(snapshot)
    if not (budget and budget.length and budget.spare.likely < 0):
        return
    # A cache of a fixed size that does not fit is `warmup-oom`.
    if (
        CACHE_BYTES not in launch_flags(snapshot)
        or budget.cache.likely <= budget.beside_cache.likely
    ):
        yield _too_small(snapshot, budget)


def budget_to_judge(snapshot: Snapshot) -> Budget | None:
    """The launch's memory budget, or None if the weights alone are the problem."""
    budget = launch_budget(snapshot)
    if BLOCKS in launch_flags(snapshot):
        raise NotKnown(f"{BLOCKS} sets the size of the cache")
    left = budget.memory.free - budget.weights
    return None if left.likely < 0 and (left.high < 0 or budget.spare.high >= 0) else budget


@cause.signature(
    "Available KV cache memory: -", example="Available KV cache memory: -1.20 GiB", in_info=True
)
@cause.signature(
    "number of tokens that can be stored in KV cache",
    "To serve at least one request with the",
    "No available memory for the cache blocks",
    "is larger than the maximum number of tokens",
    "the estimated maximum model length is",
    "larger than the available KV cache memory",
    "GiB KV cache is needed",
    example="ValueError: No available memory for the cache blocks.",
)
def _cache_too_small(ctx: MatchContext) -> Match:
    wanted = ctx.number(r"max seq len \((\d+)\)")
    fits = ctx.number(r"(?:in KV cache \(|maximum model length is )(\d+)")
    raise_it = (
        f"raise {GPU_MEMORY_UTILIZATION}"
        if (logged_utilization(ctx) or 0) < 0.95
        else "pass --enforce-eager"
    )
    if not wanted:
        return Match(
            "After the weights and the profiling run, no GPU memory is left for the KV cache",
            Remedy(
                f"Free the GPU of other processes or {raise_it}, and lower --max-model-len and "
                "--max-num-seqs. Failing that, use a quantized checkpoint or --tensor-parallel-size"
            ),
        )
    memory = f"room for {fits:,} tokens" if fits else "too little room"
    return Match(
        f"The KV cache has {memory}, and one request may be {wanted:,} long",
        Remedy(
            f"Lower --max-model-len. To keep the length, {raise_it}, or halve the need with "
            "--kv-cache-dtype fp8",
            [SetFlag("--max-model-len", str(fits * 98 // 100))] if fits and fits > 50 else [],
        ),
    )


@cause.signature(
    "exceeds available Mamba cache blocks",
    example="ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (300).",
)
def _too_few_mamba_blocks(ctx: MatchContext) -> Match:
    blocks = ctx.find(r"cache blocks \((\d+)\)")
    return Match(
        "The cache has fewer Mamba blocks than --max-num-seqs, and each request needs one",
        Remedy(
            f"Lower --max-num-seqs, or raise {GPU_MEMORY_UTILIZATION}",
            [SetFlag("--max-num-seqs", blocks)] if blocks else [],
        ),
    )


def _too_small(snapshot: Snapshot, budget: Budget) -> Finding:
    certain, longest = budget.spare.high < 0, longest_context(snapshot)
    length = _advisable(longest)
    if longest.likely < 1 or has_auto_length(snapshot):
        title = f"{'No' if certain else 'Probably no'} memory is left for the KV cache"
    else:
        request = f"one request of {budget.length:,} tokens"
        title = f"The KV cache {'cannot' if certain else 'may not'} hold {request}"
    remedy = Remedy(
        f"Lower {LENGTH}. To keep the length, use more GPUs or an FP8 cache",
        [SetFlag(LENGTH, str(length))],
    )
    return Finding(
        Severity.error_if(certain),
        title,
        (
            f"It gets {budget.cache.at_least(0)}, and that request needs {budget.needed}",
            f"The longest context that fits is {longest.in_tokens()}",
            f"{describe_gpu_memory(budget)}, and the GPU memory utilization is "
            f"{budget.memory.utilization.likely:g}",
            f"The weights take {budget.weights}",
            *unfamiliar_model_evidence(snapshot),
        ),
        remedy if length and not has_auto_length(snapshot) else more_gpu_memory(snapshot, budget),
        follows=(weights_oom.cause,),
    )


def _advisable(longest: Estimate) -> int:
    """A round length that fits the worst case, or failing that most of the likely one; or 0."""
    length = longest.low if longest.low >= longest.likely / 3 else longest.likely / 2
    return floor(length / LEAST_USEFUL_CONTEXT) * LEAST_USEFUL_CONTEXT
