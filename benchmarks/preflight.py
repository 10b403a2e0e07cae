"""Time `vllm-doctor preflight` beside real vLLM, as each rejects the same launch.

usage: python benchmarks/preflight.py VENV [--rounds N]

The model is a local folder with the dimensions and the 118 shards of Qwen3-235B-A22B, as sparse
files. The commands take turns, after a round that fills the page cache and vLLM's own caches.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from timing import DOCTOR, ENV, Command, argument_parser, timed

LAYERS, EXPERTS, HIDDEN, WIDTH, SHARDS = 94, 128, 4096, 1536, 118
CONFIG = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "vocab_size": 151936,
    "num_hidden_layers": LAYERS,
    "hidden_size": HIDDEN,
    "moe_intermediate_size": WIDTH,
    "num_attention_heads": 64,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": EXPERTS,
    "num_experts_per_tok": 8,
    "intermediate_size": 12288,
    "max_position_embeddings": 40960,
    "torch_dtype": "bfloat16",
}
FAULTS = {"an unknown flag": ["--max-model-length", "8k"], "too long": ["--max-model-len", "1m"]}


def write_model(folder: Path) -> None:
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "tokenizer.json").write_text("{}")
    size = HIDDEN * WIDTH * 2
    names = [
        f"model.layers.{layer}.mlp.experts.{expert}.{matrix}_proj.weight"
        for layer in range(LAYERS)
        for expert in range(EXPERTS)
        for matrix in ("gate", "up", "down")
    ]
    for shard in range(SHARDS):
        header = {
            name: {
                "dtype": "BF16",
                "shape": [WIDTH, HIDDEN],
                "data_offsets": [n * size, (n + 1) * size],
            }
            for n, name in enumerate(names[shard::SHARDS])
        }
        text = json.dumps(header).encode()
        with (folder / f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors").open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(file.tell() + len(header) * size)


def seconds_to_reject(command: Command) -> float:
    quiet = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    run = timed(command, ENV | quiet, statuses=(1, 2))
    if "max_model_len" not in run.output.replace("-", "_"):
        sys.exit(f"{command[0]} did not reject the length:\n{run.output[-2000:]}")
    return run.seconds


def main() -> None:
    options = argument_parser(__doc__, "venv", rounds=7).parse_args()
    print("| fault | `preflight` | vLLM | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder))
        serve = [options.venv / "bin/vllm", "serve", folder, "--host", "127.0.0.1"]
        for fault, flags in FAULTS.items():
            commands = ([DOCTOR, "preflight", "--", *serve, *flags], [*serve, *flags])
            rounds = [list(map(seconds_to_reject, commands)) for _ in range(options.rounds + 1)]
            ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
            print(f"| {fault} | {ours:.2f} s | {theirs:.1f} s | {theirs / ours:.1f} x |")


if __name__ == "__main__":
    main()
