"""What some of transformers' default configurations lack before vLLM can build them."""

from typing import Any

# Each is a key that vLLM's class reads, and that the default leaves out or sets to None.
_BIASED_ROUTER = {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
_GROUPS = {"n_group": 1, "topk_group": 1}
_SETTINGS: dict[str, dict[str, Any]] = {
    "Afmoe": {**_GROUPS, "score_func": "sigmoid", "route_norm": True},
    "AXK1": _BIASED_ROUTER,
    "DeepseekV2": {**_GROUPS, "num_experts_per_tok": 6},
    "DeepseekV3": _BIASED_ROUTER,
    "DeepseekV32": _BIASED_ROUTER,
    "Glm4Moe": {"head_dim": 128},
    "Glm4MoeLite": {**_BIASED_ROUTER, "first_k_dense_replace": 1},
    "GlmMoeDsa": _BIASED_ROUTER,
    "HYV3": {
        "first_k_dense_replace": 1,
        "expert_hidden_dim": 1536,
        "route_norm": True,
        "qk_norm": True,
    },
    "HunYuanDenseV1": {"head_dim": 128},
    "HunYuanMoEV1": {"head_dim": 128},
    "KimiLinear": {"mla_use_nope": True},
    "Lfm2": {"block_dim": 2560, "conv_dim": 2560},
    "Lfm2Moe": {"num_hidden_layers": 4, "layer_types": ["conv", "full_attention"] * 2},
    "LongcatFlash": {
        "mla_scale_q_lora": True,
        "mla_scale_kv_lora": True,
        "zero_expert_type": "identity",
    },
    "MiniMaxM2": {"rotary_dim": 64, "scoring_func": "sigmoid", "use_routing_bias": True},
    "Nemotron": {"num_key_value_heads": 8},
    "Qwen4Exp": {"output_gate_type": "sigmoid"},
}
_FLAGS = {
    "Flint": ("--attention-backend", "FLASHINFER"),
    # Its own mode needs special tokens that the tiny tokenizer lacks.
    "Inkling": ("--tokenizer-mode", "hf"),
}


def additions(architecture: str) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Return the settings and flags to add for an architecture."""
    name = architecture.partition("For")[0]
    return _SETTINGS.get(name, {}), _FLAGS.get(name, ())
