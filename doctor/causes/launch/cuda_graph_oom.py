"""Too little memory is left beside the KV cache to capture CUDA graphs.

Older releases do not count the graphs within `--gpu-memory-utilization`.

Seen as: `CUDA out of memory` within `capture_model`
Remedy: `--enforce-eager`, or a lower `--gpu-memory-utilization`.
Source: `compile_or_warm_up_model` in `vllm/v1/worker/gpu_worker.py`.
"""

from collections.abc import Iterator

from doctor.analysis.launch.settings import GPU_MEMORY_UTILIZATION
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.memory.budget import launch_budget
from doctor.analysis.memory.headroom import cache_fills_budget, describe_headroom
from doctor.findings import Cause, Clue, Finding, Match, Severity
from doctor.remedies.actions import Remedy, SetFlag
from doctor.remedies.memory import lower_utilization
from doctor.snapshot.model import Snapshot
from doctor.symptoms.out_of_memory import OUT_OF_MEMORY, lowered_utilization

cause = Cause("cuda-graph-oom", __doc__, order=470, stage="graph capture")


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    budget = launch_budget(snapshot)
    if (
        not budget.counts_graphs
        and cache_fills_budget(snapshot, budget)
        and budget.memory.unclaimed.likely >= 0 > budget.headroom.likely
    ):
        yield Finding(
            Severity.WARNING,
            "Too little GPU memory may be left to capture CUDA graphs",
            (
                f"They take {budget.graphs}, which this release does not count in its GPU memory "
                "utilization",
                describe_headroom(budget),
            ),
            lower_utilization(snapshot, budget, "or pass --enforce-eager"),
        )


@cause.symptom(
    OUT_OF_MEMORY,
    "capturing",
    example="torch.OutOfMemoryError: CUDA out of memory.",
    example_frame="gpu_model_runner.py:capture_model",
)
def _out_of_memory(ctx: MatchContext, clue: Clue[str]) -> Match:
    lower, from_present = lowered_utilization(ctx)
    remedy = Remedy(
        "Do without the graphs, at some cost in speed. To keep them, lower "
        f"{GPU_MEMORY_UTILIZATION}{from_present} to {lower}, or lower --max-num-seqs",
        [SetFlag("--enforce-eager")],
    )
    return Match("Too little GPU memory was left to capture CUDA graphs", remedy, clue.evidence)
