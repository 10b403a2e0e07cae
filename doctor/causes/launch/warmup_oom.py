"""The GPU runs out of memory in the profiling run, or in making the KV cache.

Seen as: `CUDA out of memory` within `profile_run`, or `when warming up sampler`
Remedy: lower `--max-num-seqs` or `--max-num-batched-tokens`.
Source: `determine_available_memory` in `vllm/v1/worker/gpu_worker.py`.
"""

from collections.abc import Iterator

from doctor.analysis.launch.settings import GPU_MEMORY_UTILIZATION, launch_flags
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.memory.budget import CACHE_BYTES
from doctor.analysis.memory.headroom import describe_gpu_memory
from doctor.causes.launch import kv_cache_too_small
from doctor.findings import Cause, Clue, Finding, Match, Severity
from doctor.remedies.actions import Remedy, SetFlag
from doctor.remedies.flags import remove_flag
from doctor.snapshot.model import Snapshot
from doctor.symptoms.out_of_memory import OUT_OF_MEMORY

cause = Cause("warmup-oom", __doc__, order=440, stage="profiling")


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    """Only a cache of a fixed size can be too large: otherwise vLLM takes what is left."""
    if CACHE_BYTES not in launch_flags(snapshot):
        return
    budget = kv_cache_too_small.budget_to_judge(snapshot)
    if budget and (excess := budget.beside_cache - budget.cache).likely < 0:
        yield Finding(
            Severity.error_if(excess.high < 0),
            f"{CACHE_BYTES} asks for {budget.cache}, and {budget.beside_cache} is left",
            (describe_gpu_memory(budget), f"The weights take {budget.weights}"),
            remove_flag(snapshot, CACHE_BYTES, "Leave it out, and vLLM sizes the cache"),
        )


@cause.symptom(
    OUT_OF_MEMORY,
    "profiling",
    example="RuntimeError: CUDA out of memory occurred when warming up sampler",
)
def _out_of_memory(ctx: MatchContext, clue: Clue[str]) -> Match:
    requests = ctx.number(r"with (\d+) dummy requests") or ctx.int_setting("max_num_seqs")
    remedy = Remedy(
        "Make that run smaller: lower --max-num-seqs, --max-num-batched-tokens or "
        "--max-model-len, and for a multimodal model --limit-mm-per-prompt. If the KV cache was "
        f"already sized, lower {GPU_MEMORY_UTILIZATION}",
        [SetFlag("--max-num-seqs", str(max(requests // 4, 1)))] if requests else [],
    )
    title = "The GPU ran out of memory in the profiling run after loading the weights"
    return Match(title, remedy, clue.evidence)
