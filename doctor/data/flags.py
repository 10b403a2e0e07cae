"""Flags that people pass to `vllm serve`, and that it does not take. Last reviewed 2026-12-25."""

from typing import NamedTuple


class RemovedFlag(NamedTuple):
    advice: str
    has_successor: bool = True
    """False where the launch does the same without it."""


_NOT_NEEDED = RemovedFlag("leave it out", has_successor=False)
REMOVED_FLAGS = {
    "--enable-reasoning": RemovedFlag(
        "--reasoning-parser alone does the same, from 0.9.0 on", False
    ),
    "--disable-log-requests": RemovedFlag(
        "leave it out; requests are logged only with --enable-log-requests", False
    ),
    "--task": RemovedFlag("use --runner and --convert"),
    "--guided-decoding-backend": RemovedFlag("use --structured-outputs-config"),
    "--rope-scaling": RemovedFlag("give it within --hf-overrides"),
    "--rope-theta": RemovedFlag("give it within --hf-overrides"),
    "--override-pooler-config": RemovedFlag("use --pooler-config"),
    "--speculative-model": RemovedFlag("use --speculative-config"),
    "--num-speculative-tokens": RemovedFlag("give it within --speculative-config"),
    "--worker-use-ray": RemovedFlag("use --distributed-executor-backend ray"),
    "--num-scheduler-steps": _NOT_NEEDED,
    "--swap-space": _NOT_NEEDED,
    "--use-v2-block-manager": _NOT_NEEDED,
    "--device": _NOT_NEEDED,
    "--max-seq-len-to-capture": _NOT_NEEDED,
    "--disable-frontend-multiprocessing": _NOT_NEEDED,
}
"""What to do instead. From the parsers of 0.8.5.post1 and 0.35.0, and vllm-project/vllm#18538."""

SAMPLING_PARAMETERS = (
    "--temperature",
    "--top-p",
    "--top-k",
    "--min-p",
    "--max-tokens",
    "--max-new-tokens",
    "--repetition-penalty",
)
"""From `get_diff_sampling_param` in vLLM's `ModelConfig`."""

USUAL_PORT = 8000
"""The default of `--port`."""

DTYPE_NAMES = {"half": "float16", "float": "float32", "fp16": "float16", "bf16": "bfloat16"}

SHORT_FLAGS = {
    "-tp": "--tensor-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-q": "--quantization",
    "-dp": "--data-parallel-size",
    "-dpl": "--data-parallel-size-local",
    "-n": "--nnodes",
    "-dpb": "--data-parallel-backend",
    "-dpn": "--data-parallel-rank",
    "-ep": "--enable-expert-parallel",
    "-dcp": "--decode-context-parallel-size",
    "-pcp": "--prefill-context-parallel-size",
    "-sc": "--speculative-config",
    "-cc": "--compilation-config",
    "-ac": "--attention-config",
}
"""For reading a launch whose own vLLM is not at hand. From the parser of 0.35.0."""

EQUIVALENT_VALUES = {
    ("--dtype", "bf16"): "bfloat16",
    ("--dtype", "fp16"): "float16",
    ("--dtype", "fp32"): "float32",
    ("--reasoning-parser", "qwen3"): "deepseek_r1",
}
"""Values that do what a rejected one was meant to. The last is from vllm-project/vllm#17452."""

IN_OVERRIDES = {"--rope-scaling": "rope_scaling", "--rope-theta": "rope_theta"}
"""Dropped flags, and the keys that stand for them in `--hf-overrides`."""

TASKS: dict[str, dict[str, str]] = {
    "generate": {"--runner": "generate"},
    "auto": {},
    "embed": {"--runner": "pooling", "--convert": "embed"},
    "embedding": {"--runner": "pooling", "--convert": "embed"},
    "classify": {"--runner": "pooling", "--convert": "classify"},
    "score": {"--runner": "pooling"},
    "reward": {"--runner": "pooling"},
}
"""What stands for each `--task`. From `FlexibleArgumentParser.error` in 0.35.0."""
