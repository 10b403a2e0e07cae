"""GPU memory. The same "out of memory" has another remedy in each phase of a start.

The wording is that of torch's allocator, the CUDA runtime and vLLM's workers.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from doctor.analysis.logs.context import MatchContext
from doctor.findings import Remedy
from doctor.rules.logs.signature import Cause, Signatures
from doctor.rules.logs.signatures.budget import SHARE, share_of
from doctor.snapshot.log import Frame

signatures = Signatures()

_USUAL_SHARE = 0.9
_SIZE = r"(\d{1,9}(?:\.\d+)?) ?(GiB|MiB)"
# The first with a frame counts: a warm-up runs the same model code as a request does.
_PHASES = {
    "cuda-graph-oom": ("capture_model", "_capture_cudagraphs", "profile_cudagraph_memory"),
    "warmup-oom": (
        *("profile_run", "determine_available_memory", "determine_num_available_blocks"),
        *("profile_num_available_blocks", "_dummy_sampler_run", "_dummy_pooler_run", "_dummy_run"),
        *("_allocate_kv_cache", "allocate_gpu_cache", "initialize_kv_cache", "_init_cache_engine"),
        *("kernel_warmup", "deep_gemm_warmup", "warmup_kernels"),
    ),
    "weights-oom": (
        *("create_weights", "load_weights", "load_model", "process_weights_after_loading"),
        *("initialize_model", "make_layers", "get_model", "weight_loader", "from_pretrained"),
    ),
    "gpu-busy": ("init_device", "mem_get_info", "set_device", "init_distributed_environment"),
    "runtime-oom": (
        *("run_busy_loop", "_process_engine_step", "run_engine_loop", "engine_step", "step_async"),
        *("_run_engine", "execute_model", "sample_tokens", "_execute_mm_encoder", "get_logprobs"),
        *("_get_prompt_logprobs", "wake_up"),
    ),
}
_CAPTURING = ("torch/cuda/graphs.py", "cuda.graph(", "cuda.CUDAGraph(", ".capture(")
_ONCE_SERVING = (
    *("Dumping input data", "Engine loop is not running", "Engine background task failed"),
    *("EngineCore encountered a", "Background loop has errored", "Task finished unexpectedly"),
)
_BY_STAGE = {
    "loading": "weights-oom",
    "profiling": "warmup-oom",
    "capturing": "cuda-graph-oom",
    "warmed": "warmup-oom",
    "serving": "runtime-oom",
}


@signatures.add(
    "runtime-oom",
    *("CUDA out of", "CUDA error: out of memory", "[CUDA]: out of memory", "'out of memory'"),
    *("HIP out of memory", "cudaErrorMemoryAllocation", "NVML_SUCCESS == r INTERNAL ASSERT"),
    *("not enough GPU memory", "CUBLAS_STATUS_ALLOC_FAILED", "CUDA_ERROR_OUT_OF_MEMORY"),
    *("torch.OutOfMemoryError", "cuda.OutOfMemoryError"),
)
def out_of_memory(seen: MatchContext) -> Cause | None:
    others = _held_by_others(seen)
    phase, why = ("gpu-busy", others) if others else _phase(seen)
    if not phase:
        return Cause(
            "The GPU ran out of memory, and the text does not show at which step",
            Remedy(
                "Paste the whole traceback or the lines before it: the step decides the remedy. "
                "In loading, the model is too large. In graph capture, pass --enforce-eager. "
                f"Later, lower {SHARE}"
            ),
            id="unrecognized-error",
        )
    weights = seen.run.weights
    evidence = (why, *([f"The weights take {weights:.1f} GiB on each GPU"] if weights else []))
    return Cause(*_advice(seen, phase), evidence, id=phase)


def _phase(seen: MatchContext) -> tuple[str, str]:
    """The id, and what tells."""
    if seen.has("warming up sampler", "warming up pooler"):
        return "warmup-oom", "It happened in the warm-up with dummy requests"
    if seen.has("Failed to load model"):
        return "weights-oom", "vLLM says that it was loading the model"
    if seen.entry.stage == "serving":
        # Adapters are loaded while it serves, but it warms up only at a start.
        found = _phase_of(seen.entry.frames)
        at_start = found and found[0] in ("cuda-graph-oom", "warmup-oom")
        return found if found and at_start else ("runtime-oom", "The server had come up before")
    for frames in (seen.entry.frames, seen.log.frames):
        found = _phase_of(frames)
        # The old engine's profiling goes through execute_model too.
        if found and (found[0] != "runtime-oom" or seen.entry.stage not in _BY_STAGE):
            return found
    if seen.has("in model execution") or seen.log.has(*_ONCE_SERVING):
        return "runtime-oom", "It happened in running a batch of requests"
    if seen.has("custom_all_reduce.cuh"):
        return "cuda-graph-oom", "It happened in registering the buffers of the graphs"
    for cue, phase in (("method load_model", "weights-oom"), ("method determine_", "warmup-oom")):
        if seen.log.has(cue):
            return phase, "The worker names the step that failed"
    # Ray passes on its workers' lines late, at times after the error.
    stage = seen.entry.stage or seen.run.stage
    if stage in _BY_STAGE:
        return _BY_STAGE[stage], f"The start had come as far as: {stage}"
    if stage == "allocated":
        eager = seen.setting("enforce_eager") == "True"
        return "warmup-oom" if eager else "cuda-graph-oom", "The KV cache had just been sized"
    if seen.has("allocated in private pools"):
        return "runtime-oom", "CUDA graphs had been captured, which is the last step of a start"
    return "", ""


def _phase_of(frames: Sequence[Frame]) -> tuple[str, str] | None:
    for phase, functions in _PHASES.items():
        for frame in frames:
            for name in functions:
                if (
                    frame.function.lstrip("_").startswith(name.lstrip("_"))
                    or f"{name}(" in frame.code
                ):
                    return phase, f"It happened within {name}"
            if phase == "cuda-graph-oom" and any(w in frame.path + frame.code for w in _CAPTURING):
                return phase, "It happened within the capture of a graph"
    building = any(f.function == "__init__" and "model_executor/" in f.path for f in frames)
    if building and not any(f.function.startswith("forward") for f in frames):
        return "weights-oom", "It happened in building the model's layers"
    return None


def _gib(seen: MatchContext, pattern: str) -> float | None:
    found = re.search(pattern.format(_SIZE), seen.text)
    return float(found[1]) / (1 if found[2] == "GiB" else 1024) if found else None


def _held_by_others(seen: MatchContext) -> str | None:
    total, free = _gib(seen, "total capaci?ty of {}"), _gib(seen, "of which {} is free")
    ours = _gib(seen, "allocated memory {} is allocated")
    if not total or free is None or ours is None:
        return None
    others = total - free - ours - (_gib(seen, "{} is reserved by PyTorch") or 0)
    # The CUDA context, NCCL's buffers and graphs are outside torch's count too.
    if others < max(0.4 * total, 3):
        return None
    return f"{others:.1f} of the GPU's {total:.1f} GiB are in use outside this process's torch"


def _advice(seen: MatchContext, phase: str) -> tuple[str, Remedy]:
    share = share_of(seen)
    lower = f"{max((share or _USUAL_SHARE) - 0.1, 0.05):.2g}"
    present = f" from {share:g}" if share else ""
    if phase == "gpu-busy":
        advice = f"Stop what else uses the GPU, choose a free one, or lower {SHARE}"
        return "The GPU's memory was already taken", Remedy(advice, (("nvidia-smi",),))
    if phase == "weights-oom":
        return "The model's weights do not fit the GPU", Remedy(
            "Spread them over more GPUs with --tensor-parallel-size, use a smaller or quantized "
            f"checkpoint, or pass --cpu-offload-gb. {SHARE} and --max-model-len do not help here"
        )
    if phase == "cuda-graph-oom":
        return "Too little GPU memory was left to capture CUDA graphs", Remedy(
            f"Do without the graphs, at some cost in speed. To keep them, lower {SHARE}{present} "
            f"to {lower}, or lower --max-num-seqs",
            flags=("--enforce-eager",),
        )
    if phase == "runtime-oom":
        return "A request needed more GPU memory than was left beside the KV cache", Remedy(
            f"Leave more free by lowering {SHARE}{present}, or make batches smaller with "
            "--max-num-batched-tokens and --max-num-seqs",
            flags=(SHARE, lower),
        )
    requests = seen.number(r"with (\d+) dummy requests") or seen.int_setting("max_num_seqs")
    return "The GPU ran out of memory in the trial run after loading the weights", Remedy(
        "Make the trial smaller: lower --max-num-seqs, --max-num-batched-tokens or "
        "--max-model-len, and for a multimodal model --limit-mm-per-prompt. If the KV cache was "
        f"already sized, lower {SHARE}",
        flags=("--max-num-seqs", str(max(requests // 4, 1))) if requests else (),
    )
