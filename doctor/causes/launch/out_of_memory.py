"""The GPU ran out of memory, and the log does not show at which step.

Seen as: `CUDA out of memory`, `HIP out of memory`, `NV_ERR_NO_MEMORY`
Remedy: what the message's numbers point to. With the traceback, the finding is more exact.
Source: torch's `CUDACachingAllocator.cpp`, and its notes on CUDA memory management.
"""

from doctor.analysis.launch.settings import GPU_MEMORY_UTILIZATION
from doctor.analysis.logs.allocation import allocation_in, has_unified_memory
from doctor.analysis.logs.context import MatchContext
from doctor.findings import Cause, Clue, Match
from doctor.remedies.actions import Remedy, SetEnv, SetFlag
from doctor.symptoms.out_of_memory import OUT_OF_MEMORY, lowered_utilization

cause = Cause("out-of-memory", __doc__, order=445)

_BY_STEP = (
    "If it fails in loading, the model is too large: use more GPUs or a quantized checkpoint. In "
    f"graph capture, pass --enforce-eager. Later, lower {GPU_MEMORY_UTILIZATION}. The lines "
    "before this error tell which"
)


@cause.symptom(OUT_OF_MEMORY, "unknown", example="torch.OutOfMemoryError: CUDA out of memory.")
def _out_of_memory(ctx: MatchContext, clue: Clue[str]) -> Match:
    title = "The GPU ran out of memory, and the text does not show at which step"
    return Match(title, _remedy(ctx), clue.evidence)


def _remedy(ctx: MatchContext) -> Remedy:
    failed = allocation_in(ctx)
    if failed.is_larger_than_the_gpu:
        return Remedy(
            "No setting of the memory helps with a tensor of that size. Lower --max-model-len or "
            "--max-num-batched-tokens, and for a multimodal model --limit-mm-per-prompt"
        )
    if has_unified_memory(ctx) or ctx.says("NV_ERR_NO_MEMORY"):
        lower, from_present = lowered_utilization(ctx, 0.2)
        return Remedy(
            f"Lower {GPU_MEMORY_UTILIZATION}{from_present}. Where the GPU shares the host's RAM, "
            "as on a DGX Spark or a Ryzen AI, the system and its file cache need their part of it",
            [SetFlag(GPU_MEMORY_UTILIZATION, lower)],
        )
    if failed.is_fragmented:
        variable = "PYTORCH_HIP_ALLOC_CONF" if ctx.says("HIP") else "PYTORCH_CUDA_ALLOC_CONF"
        return Remedy(
            f"Let torch join its free blocks, unless you use vLLM's sleep mode. {_BY_STEP}",
            [SetEnv(variable, "expandable_segments:True")],
        )
    return Remedy(_BY_STEP)
