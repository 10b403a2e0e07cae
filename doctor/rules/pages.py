"""The manual pages of the findings that only a log or a launch can show."""

from doctor.findings import Cause

_TEXTS = {
    "source-build": """The installer found no wheel, compiled the package, and failed.

    A wheel is passed over when the Python, the glibc or the processor is not one it was made for.

    Seen as: `CUDA_HOME is not set`, `Failed building wheel for vllm`
    Remedy: install in a new venv, on a Python that has wheels.
    Source: pip's and uv's messages, and vLLM's `setup.py`.""",
    "fork-after-cuda": """CUDA was in use before vLLM started its workers.

    A forked process cannot use CUDA again. A spawned one can, but runs the main script anew.

    Seen as: `Cannot re-initialize CUDA in forked subprocess`, `finished its bootstrapping phase`
    Remedy: set `VLLM_WORKER_MULTIPROC_METHOD=spawn`, and guard the script's entry point.
    Source: `_lazy_init` in `torch/cuda/__init__.py`, and Python's `multiprocessing/spawn.py`.""",
    "port-in-use": """Another process listens on the server's port, or on one that its workers use.

    Seen as: `Address already in use`, `EADDRINUSE`
    Remedy: stop that process, or choose another `--port` or `VLLM_PORT`.
    Source: `bind(2)`, and `get_open_port` in vLLM's utilities.""",
    "stale-compile-cache": """A cached kernel or graph does not fit this launch, or is damaged.

    Every error in a compiled model has frames in the cache. Only one that arises in reading or
    calling the cached file is taken for this.

    Seen as: `too many values to unpack` or `not enough values to unpack`, in a file of
    `torch_compile_cache`
    Remedy: move the cache aside, or set `VLLM_DISABLE_COMPILE_CACHE=1`.
    Source: `vllm/compilation/compiler_interface.py`.""",
    "flag-unknown": """This release of vLLM does not have a flag of the launch.

    The flag may be misspelt, newer than the release, or dropped from it.

    Seen as: `unrecognized arguments`, `EngineArgs.__init__() got an unexpected keyword argument`
    Remedy: leave it out, or use its successor.
    Source: the installed parser, and `doctor/data/history.json` for other releases.""",
    "flag-invalid": """A flag has a value that vLLM rejects, alone or with the other flags.

    Seen as: `invalid choice`, `invalid loads value`, `is greater than the derived max_model_len`
    Remedy: the corrected flag, where enough is known to write it.
    Source: `vllm/engine/arg_utils.py`, and vLLM's configuration classes.""",
    "flag-deprecated": """A flag still works, and a later release will reject it.

    Seen as: `argument 'disable_log_requests' is deprecated`
    Remedy: use its successor.
    Source: `FlexibleArgumentParser` in vLLM's utilities.""",
    "model-too-new": """This release of vLLM does not implement the model's architecture.

    Before a launch it is a warning if transformers knows the model, since vLLM may run it through
    that.

    Seen as: `Model architectures [...] are not supported for now`, `has no vLLM implementation`
    Remedy: a release that lists it, in a new venv.
    Source: `vllm/model_executor/models/registry.py`.""",
    "model-access": """The model's files cannot be found, fetched or read.

    Seen as: `GatedRepoError`, `Invalid repository ID or local directory`, `Repo id must be in`
    Remedy: correct the name or mount, give a token, or download it again.
    Source: `vllm/transformers_utils/config.py`, and huggingface_hub's errors.""",
    "tp-indivisible": """The model does not split evenly over this many GPUs.

    Attention heads must divide by the tensor parallel size, and each quantized shard must hold
    whole groups or blocks.

    Seen as: `must be divisible by tensor parallel size`, `is not divisible by`
    Remedy: a size that divides them, pipeline parallelism, or expert parallelism.
    Source: `verify_with_parallel_config` in vLLM's `ModelConfig`, and its quantization layers.""",
    "dtype-unsupported": """The GPU, the model or its quantization cannot use this dtype.

    Seen as: `Bfloat16 is only supported on GPUs with compute capability of at least 8.0`
    Remedy: another `--dtype` or `--kv-cache-dtype`.
    Source: `vllm/platforms/cuda.py`, and vLLM's configuration classes.""",
    "quant-unsupported": """This vLLM has no kernels for the checkpoint's quantization on this GPU.

    Seen as: `is not supported for the current GPU`, `Unknown quantization method`
    Remedy: another checkpoint of the model, or a newer vLLM.
    Source: `vllm/model_executor/layers/quantization`.""",
    "weights-oom": """The model's weights do not fit the GPU.

    Seen as: `CUDA out of memory` within `create_weights` or `load_model`
    Remedy: more GPUs, a smaller checkpoint, or `--cpu-offload-gb`.
    Source: `load_model` in vLLM's model runners.""",
    "warmup-oom": """The GPU runs out of memory in the trial run, or in making the KV cache.

    Seen as: `CUDA out of memory` within `profile_run`, or `when warming up sampler`
    Remedy: lower `--max-num-seqs` or `--max-num-batched-tokens`.
    Source: `determine_available_memory` in `vllm/v1/worker/gpu_worker.py`.""",
    "kv-cache-too-small": """What is left for the KV cache cannot hold one request of full length.

    Seen as: `To serve at least one request`, `No available memory for the cache blocks`
    Remedy: lower `--max-model-len`, or raise `--gpu-memory-utilization`.
    Source: `vllm/v1/core/kv_cache_utils.py`.""",
    "cuda-graph-oom": """Too little memory is left beside the KV cache to capture CUDA graphs.

    Older releases do not count the graphs within `--gpu-memory-utilization`.

    Seen as: `CUDA out of memory` within `capture_model`
    Remedy: `--enforce-eager`, or a lower `--gpu-memory-utilization`.
    Source: `compile_or_warm_up_model` in `vllm/v1/worker/gpu_worker.py`.""",
    "runtime-oom": """A request needs more memory than is left, after a good start.

    A shorter `--max-model-len` frees none: the KV cache takes all that it is allowed. Before a
    launch it is a warning, for models whose kernels Triton tunes on first use.

    Seen as: `CUDA out of memory` or `Triton Error [CUDA]: out of memory` after the start
    Remedy: lower `--gpu-memory-utilization`.
    Source: `execute_model` in vLLM's model runners.""",
    "batch-below-block-size": """A hybrid model's cache block is larger than one batch may be.

    Seen as: `block_size (2096) must be <= max_num_batched_tokens (2048)`
    Remedy: raise `--max-num-batched-tokens` to the block size.
    Source: vllm-project/vllm#34445, and `vllm/config/vllm.py` in 0.17.0 to 0.26.0.""",
    "known-vllm-bug": """The error or the launch is that of a known bug in this release of vLLM.

    Seen as: `is not supported forfused Marlin MoE method`, among others
    Remedy: the way round, or the release that mends it.
    Source: `doctor/data/known_bugs.py`, where each entry names its report.""",
    "log-incomplete": """The text holds only the errors that pass a failure on, not the failure.

    Seen as: `Engine core initialization failed`, `failed to be inspected`, `EngineDeadError`
    Remedy: paste the lines that the finding names.
    Source: `doctor/data/log_lines.py`.""",
}
PAGES = tuple(Cause(*entry) for entry in _TEXTS.items())
