"""A GPU that is out of memory, which has another cause in each phase of a start.

The wording is that of torch's allocator, the CUDA runtime and vLLM's workers.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from doctor.analysis.gpus import DEFAULT_UTILIZATION
from doctor.analysis.logs.allocation import allocation_in, has_unified_memory
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.stages import builds_the_model, calls
from doctor.data.stages import FUNCTIONS, SETS_UP_A_WORKER
from doctor.findings import Clue, Priority, Symptom
from doctor.snapshot.log import Frame

Phase = Literal["taken", "loading", "profiling", "capturing", "serving", "unknown"]
"""`taken` means that another process held the memory."""
# The first with a frame counts: a warm-up runs the same model code as a request does.
_PHASES: dict[Phase, tuple[str, ...]] = {
    "capturing": FUNCTIONS["graph capture"],
    "profiling": FUNCTIONS["profiling"],
    "loading": (*FUNCTIONS["weights"], "from_pretrained"),
    "taken": SETS_UP_A_WORKER,
    "serving": FUNCTIONS["serving"],
}
_ONCE_SERVING = (
    "Dumping input data",
    "Engine loop is not running",
    "Engine background task failed",
    "EngineCore encountered a",
    "Background loop has errored",
    "Task finished unexpectedly",
)
_BY_STAGE: dict[str, Phase] = {
    "loading": "loading",
    "profiling": "profiling",
    "capturing": "capturing",
    "warmed": "profiling",
    "serving": "serving",
}
_CAPTURING = ("torch/cuda/graphs.py", "cuda.graph(", "cuda.CUDAGraph(", ".capture(")


def logged_utilization(ctx: MatchContext) -> float | None:
    """The GPU memory utilization that the log shows among the engine's arguments."""
    value = ctx.setting("gpu_memory_utilization") or ""
    return float(value) if re.fullmatch(r"0?\.\d+|1(?:\.0+)?", value) else None


def lowered_utilization(ctx: MatchContext, by: float = 0.1) -> tuple[str, str]:
    """A lower GPU memory utilization, and words such as ` from 0.9` for the present one."""
    present = logged_utilization(ctx)
    lower = max((present or DEFAULT_UTILIZATION) - by, 0.05)
    return f"{lower:.2g}", f" from {present:g}" if present else ""


def _out_of_memory(ctx: MatchContext) -> Clue[Phase]:
    others = _held_by_others(ctx)
    phase: Phase
    phase, why = ("taken", others) if others else _phase(ctx)
    return Clue(phase, evidence=tuple(filter(None, (why, *_from_the_numbers(ctx)))))


def _phase(ctx: MatchContext) -> tuple[Phase, str]:
    """The phase, and a line on what shows it."""
    if ctx.has("warming up sampler", "warming up pooler"):
        return "profiling", "It happened in the warm-up with dummy requests"
    if ctx.has("Failed to load model"):
        return "loading", "vLLM says that it was loading the model"
    if ctx.entry.stage == "serving":
        # Adapters are loaded while it serves, but it warms up only at a start.
        found = _phase_of(ctx.entry.frames)
        at_start = found and found[0] in ("capturing", "profiling")
        return found if found and at_start else ("serving", "The server had come up before")
    for frames in (ctx.entry.frames, ctx.log.frames):
        found = _phase_of(tuple(frames))
        # The old engine's profiling goes through execute_model too.
        if found and (found[0] != "serving" or ctx.entry.stage not in _BY_STAGE):
            return found
    if ctx.has("in model execution") or ctx.log.has(*_ONCE_SERVING):
        return "serving", "It happened in running a batch of requests"
    if ctx.has("custom_all_reduce.cuh"):
        return "capturing", "It happened in registering the buffers of the graphs"
    if ctx.log.has("method load_model", "method determine_"):
        phase: Phase = "loading" if ctx.log.has("method load_model") else "profiling"
        return phase, "The worker names the step that failed"
    # Ray passes on its workers' lines late, at times after the error.
    stage = ctx.entry.stage or ctx.run.stage
    if stage in _BY_STAGE:
        return _BY_STAGE[stage], f"The start had come as far as: {stage}"
    if stage == "allocated":
        eager = ctx.setting("enforce_eager") == "True"
        return "profiling" if eager else "capturing", "The KV cache had just been sized"
    if ctx.has("allocated in private pools"):
        return "serving", "CUDA graphs had been captured, which is the last step of a start"
    return "unknown", ""


@lru_cache(maxsize=4)
def _phase_of(frames: tuple[Frame, ...]) -> tuple[Phase, str] | None:
    for phase, functions in _PHASES.items():
        for frame in frames:
            if name := calls(frame, functions):
                return phase, f"It happened within {name}"
            if phase == "capturing" and any(w in frame.path + frame.code for w in _CAPTURING):
                return phase, "It happened within the capture of a graph"
    if builds_the_model(frames):
        return "loading", "It happened in building the model's layers"
    return None


def _held_by_others(ctx: MatchContext) -> str | None:
    failed = allocation_in(ctx)
    others, total = failed.outside_torch, failed.total or 0
    # The CUDA context, NCCL's buffers and graphs are outside torch's count too.
    if others is None or others < max(0.4 * total, 3) or failed.is_larger_than_the_gpu:
        return None
    return f"{others:.1f} of the GPU's {total:.1f} GiB are in use outside this process's torch"


def _from_the_numbers(ctx: MatchContext) -> Iterator[str]:
    failed = allocation_in(ctx)
    if failed.is_larger_than_the_gpu:
        yield f"One tensor of {failed.wanted:.1f} GiB is larger than the whole GPU"
    elif failed.is_fragmented:
        yield f"torch holds {failed.cached:.1f} GiB unused, in blocks that are too small"
    elif failed.fails_with_enough_free:
        yield f"It was refused {failed.wanted:.1f} GiB although {failed.free:.1f} were called free"
    if has_unified_memory(ctx):
        yield "This looks like a GPU that shares the host's RAM"
    if ctx.run.weights:
        yield f"The weights take {ctx.run.weights:.1f} GiB on each GPU"


OUT_OF_MEMORY = Symptom(
    (
        "CUDA out of",
        "CUDA error: out of memory",
        "[CUDA]: out of memory",
        "'out of memory'",
        "HIP out of memory",
        "HIP error: out of memory",
        "hipErrorOutOfMemory",
        "PU out of memory",
        "NV_ERR_NO_MEMORY",
        "cudaErrorMemoryAllocation",
        "NVML_SUCCESS == r INTERNAL ASSERT",
        "not enough GPU memory",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "CUDA_ERROR_OUT_OF_MEMORY",
        "torch.OutOfMemoryError",
        "cuda.OutOfMemoryError",
    ),
    _out_of_memory,
    Priority.OUT_OF_MEMORY,
)
