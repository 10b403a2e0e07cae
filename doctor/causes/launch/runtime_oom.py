"""A request needs more memory than is left, after a good start.

A shorter `--max-model-len` frees none: the KV cache takes all that it is allowed. Before a
launch it is a warning, for models whose kernels Triton tunes on first use.

Seen as: `CUDA out of memory` or `Triton Error [CUDA]: out of memory` after the start
Remedy: lower `--gpu-memory-utilization`.
Source: `execute_model` in vLLM's model runners.
"""

from collections.abc import Iterator

from doctor.analysis.launch.release import has_trait
from doctor.analysis.launch.settings import GPU_MEMORY_UTILIZATION
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.memory.budget import launch_budget
from doctor.analysis.memory.headroom import (
    THIN_FOR_AUTOTUNING,
    autotunes_at_runtime,
    cache_fills_budget,
    describe_headroom,
)
from doctor.data.launch_traits import WARMS_LINEAR_ATTENTION
from doctor.findings import Cause, Clue, Finding, Match, Severity
from doctor.remedies.actions import Remedy, SetFlag
from doctor.remedies.memory import lower_utilization
from doctor.snapshot.model import Snapshot
from doctor.symptoms.out_of_memory import OUT_OF_MEMORY, lowered_utilization

cause = Cause("runtime-oom", __doc__, order=460, stage="serving")


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    budget = launch_budget(snapshot)
    if (
        cache_fills_budget(snapshot, budget)
        and autotunes_at_runtime(snapshot)
        and budget.memory.unclaimed.likely < THIN_FOR_AUTOTUNING
    ):
        lines = [
            describe_headroom(budget),
            "Triton tunes this model's linear attention on first use, in that free memory",
        ]
        if has_trait(snapshot, WARMS_LINEAR_ATTENTION):
            lines.append("This release tunes it as it starts, which lessens the risk")
        yield Finding(
            Severity.WARNING,
            "The headroom is thin: a request may run out of memory after a good start",
            tuple(lines),
            lower_utilization(snapshot, budget, "since a shorter context frees nothing"),
        )


@cause.symptom(
    OUT_OF_MEMORY,
    "serving",
    example="torch.OutOfMemoryError: CUDA out of memory.",
    example_frame="core.py:run_busy_loop",
)
def _out_of_memory(ctx: MatchContext, clue: Clue[str]) -> Match:
    lower, from_present = lowered_utilization(ctx)
    remedy = Remedy(
        f"Leave more free by lowering {GPU_MEMORY_UTILIZATION}{from_present}, or make batches "
        "smaller with --max-num-batched-tokens and --max-num-seqs",
        [SetFlag(GPU_MEMORY_UTILIZATION, lower)],
    )
    title = "A request needed more GPU memory than was left beside the KV cache"
    return Match(title, remedy, clue.evidence)
