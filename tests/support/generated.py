"""Random launches. Most of their flags are valid, and they are spelt in many forms."""

import json

from tests.support import models

MODELS = {
    "dense": models.QWEN3_06B,
    "llama": models.LLAMA_3_8B,
    "experts": models.QWEN3_30B,
    "experts-fp8": models.quantized(models.QWEN3_30B, models.FP8),
    "gptq": models.quantized(models.QWEN3_8B, models.GPTQ, torch_dtype="float16"),
    "awq": models.quantized(models.QWEN3_8B, models.AWQ),
    "sliding": {**models.GEMMA_2_9B, "num_hidden_layers": 4},
    "unheard-of": {**models.QWEN3_06B, "architectures": ["NewForCausalLM"], "model_type": "new"},
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
SWITCHES = [
    "--enforce-eager",
    "--trust-remote-code",
    "--enable-prefix-caching",
    "-O3",
    "--no-enable-prefix-caching",
    "--no-enable-chunked-prefill",
    "--enable-reasoning",
    "--enable-auto-tool-choice",
    "--enable-expert-parallel",
    "--disable-log-requests",
    "--disable-custom-all-reduce",
    "--disable-log-stats",
]
# The first values are the likelier. None stands for a switch.
VALUES = {
    "--tensor-parallel-size": ["2", "1", "4", "3", "8", "two"],
    "-tp": ["2", "4", "1", "5"],
    "-pp": ["1", "2"],
    "--dtype": ["auto", "half", "bfloat16", "float16", "float32", "bf16"],
    "--max-model-len": ["4096", "8k", "2K", "1.5k", "100000", "auto", "-1", "1.5K", "4,096"],
    "--gpu-memory-utilization": ["0.8", ".5", "1e-1", "0.95", "90", "80%"],
    "--max-num-batched-tokens": ["8192", "2048", "16k", "128"],
    "--max-num-seqs": ["16", "256", "4096", "None"],
    "--kv-cache-dtype": ["auto", "fp8", "fp8_e5m2", "int8"],
    "--quantization": ["None", "fp8", "gptq", "awq", "gptq_marlin", "awq_marlin", "marlin", "q4"],
    "--reasoning-parser": ["deepseek_r1", "qwen3", "granite", "deepseek-r1"],
    "--tool-call-parser": ["hermes", "mistral", "qwen3_coder", "hermse"],
    "--hf-overrides": ["{}", json.dumps({"rope_scaling": YARN}), "{'a': 1}"],
    "--hf-overrides.max_position_embeddings": ["200000"],
    "--rope-scaling": [json.dumps(YARN), "{factor:2.0,rope_type:linear}"],
    "--override-generation-config": ['{"temperature": 0.5}', "temperature=1"],
    "--served-model-name": ["a", "a b"],
    "--port": ["8123", "0", "http"],
    "--seed": ["1", "-1", "1_000"],
    "--swap-space": ["0", "1"],
    "--task": ["generate"],
    "--temperature": ["0.5"],
    "--uvicorn-log-level": ["info", "INFO"],
    "--allowed-origins": ['["*"]', "*"],
    "--config": ["good.yaml", "lists.yaml", "typo.yaml"],
    **{switch: [None] for switch in SWITCHES},
}
FILES = {
    "good.yaml": "max_model_len: 2048\nenforce-eager: true\nenable-prefix-caching: false\n",
    "lists.yaml": "served-model-name: [a, b]\nhf-overrides: {rope_theta: 10000}\n",
    "typo.yaml": "max-model-length: 2048\nseed: 3\n",
}


def prepare(folder):
    for name, config in MODELS.items():
        models.saved(folder / name, config)
    for name, text in FILES.items():
        (folder / name).write_text(text)


def a_launch(random, flags):
    """`flags` are those of a parser, whose switches and choices are drawn on too."""
    (model,) = random.choices(list(MODELS), [4] * (len(MODELS) - 1) + [1])
    words = ["vllm", "serve", f"./{model}", "--skip-tokenizer-init"]
    for name in random.sample(list(VALUES), random.randint(0, 3)):
        values = VALUES[name]
        words += _spelt(random, name, values[int(random.random() ** 2 * len(values))])
    if random.random() < 0.3:
        flag = random.choice([f for f in flags if f.negations or (f.choices and f.takes == 1)])
        name = random.choice(flag.negations or flag.names)
        words += _spelt(random, name, None if flag.negations else random.choice(flag.choices))
    return words


def _spelt(random, name, value):
    draw = random.random()
    if name.startswith("--") and name != "--config":
        if draw < 0.15:
            name = "--" + name[2:].replace("-", "_")
        elif draw < 0.25:
            name = name[: -random.randint(1, 3)]
        elif draw < 0.28:
            name = name[:5] + name[6:]
    if value is None:
        return [name, "true"] if draw > 0.96 else [name]
    return [f"{name}={value}"] if random.random() < 0.25 else [name, value]
