"""The model's weights do not fit the GPU.

Seen as: `CUDA out of memory` within `create_weights` or `load_model`
Remedy: more GPUs, a smaller checkpoint, or `--cpu-offload-gb`.
Source: `load_model` in vLLM's model runners.
"""

from collections.abc import Iterator

from doctor.analysis.launch.settings import GPU_MEMORY_UTILIZATION
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.memory.budget import launch_budget
from doctor.analysis.memory.headroom import describe_gpu_memory, unfamiliar_model_evidence
from doctor.causes.host import gpu_busy
from doctor.findings import Cause, Clue, Finding, Match, Severity
from doctor.remedies.actions import Remedy
from doctor.remedies.memory import more_gpu_memory
from doctor.snapshot.model import Snapshot
from doctor.symptoms.out_of_memory import OUT_OF_MEMORY

cause = Cause("weights-oom", __doc__, order=430, stage="weights")


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    budget = launch_budget(snapshot)
    left = budget.memory.free - budget.weights
    if left.likely < 0:
        yield Finding(
            Severity.error_if(left.high < 0),
            f"The weights {'do' if left.high < 0 else 'may'} not fit: {budget.weights} on each GPU",
            (describe_gpu_memory(budget), *unfamiliar_model_evidence(snapshot)),
            more_gpu_memory(snapshot, budget),
            follows=(gpu_busy.cause,) if budget.weights.likely < budget.memory.total.likely else (),
        )


@cause.symptom(
    OUT_OF_MEMORY,
    "loading",
    example="torch.OutOfMemoryError: CUDA out of memory.",
    example_frame="linear.py:create_weights",
)
def _out_of_memory(ctx: MatchContext, clue: Clue[str]) -> Match:
    remedy = Remedy(
        "Spread them over more GPUs with --tensor-parallel-size, use a smaller or quantized "
        f"checkpoint, or pass --cpu-offload-gb. {GPU_MEMORY_UTILIZATION} and --max-model-len do "
        "not help here"
    )
    return Match("The model's weights do not fit the GPU", remedy, clue.evidence)
