"""What vLLM says of itself as it starts, from 0.2 to 0.35.

vLLM API server version 0.8.5
non-default args: {'model': 'Qwen/Qwen3-8B', 'max_model_len': 8192}
Model loading took 14.2474 GiB and 558.9 seconds
"""

import re
from typing import cast

from doctor.snapshot.log import Stage

_ANY_STAGE = re.compile(
    r"(?P<connecting>vLLM is using nccl|distributed_init_method=|Found nccl from)"
    r"|(?P<loading>Starting to load model|checkpoint shards|Using model weights format"
    r"|Loading weights took|Loading model from scratch)"
    r"|(?P<profiling>Model loading took|Loading model weights took|Dynamo bytecode transform"
    r"|length used for profiling|Encoder cache will be initialized)"
    r"|(?P<allocated># GPU blocks|# cuda blocks|GPU KV cache size|Maximum concurrency for"
    r"|Available KV cache memory)"
    r"|(?P<capturing>Capturing (?:the model for|cudagraphs|CUDA graph))"
    r"|(?P<warmed>Graph capturing finished|init engine \(profile)"
    r"|(?P<serving>Application startup complete|Uvicorn running on|Starting vLLM API server"
    r'|Avg prompt throughput|Received request|Processed prompts|"POST /v1/)'
)
"""Each group is named after the `Stage` that its words show."""
CAME_UP = re.compile("Application startup complete|Uvicorn running on|Processed prompts: 100%")
ENGINE_IS_READY = "init engine (profile"
AT_WORK = re.compile(
    r'"POST /\S* HTTP/[\d.]+" 200|prompt throughput: (?!0\.0 )|Processed prompts: 100%'
)

_VERSION = re.compile(
    r"(?:API server version:?|LLM engine \(v|\u2588 +version) ?(\d{1,3}\.\d[\w.+-]{0,60})"
)
_NAMES = (
    r"model|dtype|quantization|kv_cache_dtype|max_model_len|max_seq_len|port|tensor_parallel_size"
    r"|pipeline_parallel_size|gpu_memory_utilization|enforce_eager|max_num_seqs"
    r"|max_num_batched_tokens"
)
_SETTING = rf"(?<![\w-])(?:--)?({_NAMES.replace('_', '[_-]')})'?(?:=|: | )'?([\w./+-]+)"
_COMMAND = re.compile(
    r"(?:[^:]{0,99}:?\S{0,99}[$#] )?(?:\w+=\S* ){0,9}(?:vllm serve(?!:)|python3? -m vllm\.)"
)
_LISTS = ("args: Namespace(", "non-default args", ") with config: ", "engine with config: ")


def opening_of(text: str) -> str | None:
    """Return `platform`, `engine` or `server` if vLLM logs this line as it begins a start."""
    if text.startswith(("Automatically detected platform", "No platform detected")):
        return "platform"
    if "LLM engine" in text:
        # An engine that dies gives its version too.
        return "engine" if text.startswith("Initializing a") else None
    return "server" if version_in(text) else None


def stage_of(text: str) -> Stage:
    """Return the stage of a start that this line shows, or the empty one."""
    found = _ANY_STAGE.search(text, 0, 160)
    return cast(Stage, found.lastgroup) if found else ""


def version_in(text: str) -> str | None:
    """Return vLLM's version, if this line states it."""
    found = _VERSION.search(text, 0, 200)
    return found[1] if found else None


def weights_in(text: str) -> float | None:
    """Return the GiB of weights on each GPU, if this line states them."""
    found = "took" in text and re.search(
        r"(?:Model loading|weights) took (\d{1,4}\.\d+) Gi?B", text
    )
    return float(found[1]) if found else None


def is_launch(text: str) -> bool:
    """Whether the line lists a launch's arguments, as vLLM logs them or as they were typed."""
    return any(words in text[:160] for words in _LISTS) or bool(_COMMAND.match(text))


def settings_in(text: str) -> dict[str, str]:
    """Return the engine arguments that remedies use, from a line that `is_launch`.

    The rest may be secret, and is not returned.
    """
    pairs = [(name.replace("-", "_"), value) for name, value in re.findall(_SETTING, text)]
    settings = {name: value for name, value in reversed(pairs) if value != "None"}
    if length := settings.pop("max_seq_len", None):
        settings.setdefault("max_model_len", length)
    return {name: value.removeprefix("torch.") for name, value in settings.items()}
