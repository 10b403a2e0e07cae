"""Real checkpoints with one change each. The weights are sparse files: only their headers count."""

import json
import math
import shutil
from functools import cache
from pathlib import Path

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_BYTES = {"F32": 4, "I32": 4, "BF16": 2, "F16": 2, "F8_E4M3": 1}


@cache
def downloaded():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def write_shapes(path, tensors):
    """`tensors` has the type and shape of each, by its name."""
    header, size = {}, 0
    for name, (dtype, shape) in tensors.items():
        end = size + math.prod(shape) * _BYTES[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + size)


def llama_shapes(config):
    """Those of Llama, Qwen3 and Qwen3-MoE, with the scales of FP8 blocks if it is quantized so."""
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    head = config.get("head_dim", hidden // heads)
    keys, experts = config["num_key_value_heads"] * head, config.get("num_experts", 0)
    width = config["moe_intermediate_size" if experts else "intermediate_size"]
    linear = {"q": [heads * head, hidden], "k": [keys, hidden], "v": [keys, hidden]}
    linear = {f"self_attn.{n}": s for n, s in (linear | {"o": [hidden, heads * head]}).items()}
    for mlp in [f"mlp.experts.{n}" for n in range(experts)] or ["mlp"]:
        linear |= dict.fromkeys((f"{mlp}.gate", f"{mlp}.up"), [width, hidden])  # noqa: RUF024
        linear[f"{mlp}.down"] = [hidden, width]
    plain = {"input_layernorm": [hidden], "post_attention_layernorm": [hidden]}
    if config["model_type"].startswith("qwen3"):
        plain |= {"self_attn.q_norm": [head], "self_attn.k_norm": [head]}
    plain |= {"mlp.gate": [experts, hidden]} if experts else {}
    layer = {f"{name}.weight": ("BF16", shape) for name, shape in plain.items()}
    for name, shape in linear.items():
        layer[f"{name}_proj.weight"] = "BF16", shape
        if "quantization_config" in config:
            layer[f"{name}_proj.weight"] = "F8_E4M3", shape
            layer[f"{name}_proj.weight_scale_inv"] = "F32", [-(-side // 128) for side in shape]
    table, layers = ("BF16", [config["vocab_size"], hidden]), range(config["num_hidden_layers"])
    return {
        "model.embed_tokens.weight": table,
        **{f"model.layers.{n}.{name}": kind for n in layers for name, kind in layer.items()},
        "model.norm.weight": ("BF16", [hidden]),
        **({} if config.get("tie_word_embeddings") else {"lm_head.weight": table}),
    }


def with_latent_attention(tensors):
    """Turn those of one dense layer into DeepSeek-V3's."""
    shapes = {
        "q_a_proj": [1536, 7168],
        "q_a_layernorm": [1536],
        "q_b_proj": [128 * 192, 1536],
        "kv_a_proj_with_mqa": [576, 7168],
        "kv_a_layernorm": [512],
        "kv_b_proj": [128 * 256, 512],
        "o_proj": [7168, 128 * 128],
    }
    own = {f"model.layers.0.self_attn.{n}.weight": ("BF16", shape) for n, shape in shapes.items()}
    return {name: kind for name, kind in tensors.items() if "self_attn" not in name} | own


def _without_layer(number):
    return lambda tensors: {n: t for n, t in tensors.items() if f".layers.{number}." not in n}


def _grown(tensors):
    dtype, (rows, columns) = tensors["model.embed_tokens.weight"]
    return tensors | {"model.embed_tokens.weight": (dtype, [rows + 8, columns])}


def _unmerged(tensors):
    wrapped = {n.replace("q_proj.", "q_proj.base_layer."): t for n, t in tensors.items()}
    return wrapped | {"model.layers.0.self_attn.q_proj.lora_A.default.weight": ("F32", [8, 8])}


CHANGES = {
    "untouched": {},
    "prefix": {"tensors": lambda ts: {f"base_model.model.{n}": t for n, t in ts.items()}},
    "compiled": {"tensors": lambda ts: {f"_orig_mod.{n}": t for n, t in ts.items()}},
    "parallel": {"tensors": lambda ts: {f"module.{n}": t for n, t in ts.items()}},
    "unmerged": {"tensors": _unmerged},
    "lost layer": {"tensors": _without_layer(29)},
    "grown": {"tensors": _grown},
    "no head": {"settings": {"tie_word_embeddings": False}},
    "yarn": {"settings": {"rope_scaling": {"type": "yarn"}}},
    "no tokenizer": {"tokenizer": False},
}


def saved(folder, config, tensors=dict, settings=(), tokenizer=None):
    """Save `config`, with `tensors` applied to its checkpoint and `settings` to itself alone."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config | dict(settings)))
    write_shapes(folder / "model.safetensors", tensors(llama_shapes(config)))
    for file in tokenizer or ():
        shutil.copyfile(file, folder / file.name)
    return folder


def smol(folder, config=None, *, tokenizer=True, **change):
    """SmolLM2 with a change, or another configuration with its tokenizer."""
    real = downloaded()
    files = [
        f for f in real.iterdir() if f.name.startswith(("token", "vocab", "merges", "special"))
    ]
    config = config or json.loads((real / "config.json").read_text())
    return saved(folder, config, tokenizer=files if tokenizer else (), **change)


def adapter(folder, *, rank=8, hidden=576, layers=30, module="q_proj"):
    folder.mkdir()
    settings = {"r": rank, "lora_alpha": 16, "target_modules": [module], "peft_type": "LORA"}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    shapes = {"A": [rank, hidden], "B": [hidden, rank]}
    names = "base_model.model.model.layers.{}.self_attn.{}.lora_{}.weight"
    tensors = {
        names.format(n, module, side): ("F32", shape)
        for n in range(layers)
        for side, shape in shapes.items()
    }
    write_shapes(folder / "adapter_model.safetensors", tensors)
    return folder
