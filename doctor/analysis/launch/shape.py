"""The dimensions of a model, under whichever names its configuration gives them."""

from collections import Counter
from typing import NamedTuple

from doctor.analysis.cache import per_snapshot
from doctor.analysis.launch.model_config import ModelConfig, text_config
from doctor.data.models import FAMILIAR
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

_MOST_LAYERS = 2_000
_KINDS = {
    **dict.fromkeys(("full_attention", "attention", "*"), "full"),
    **dict.fromkeys(("sliding_attention", "chunked_attention"), "sliding"),
    **dict.fromkeys(("linear_attention", "mamba", "M"), "recurrent"),
    "-": "mlp",
    "mlp": "mlp",
    "E": "moe",
    "moe": "moe",
}


class Latent(NamedTuple):
    """Multi-head latent attention."""

    query_rank: int
    rank: int
    rotary: int
    plain: int
    value: int


class Recurrent(NamedTuple):
    """A Mamba or gated delta layer, which keeps a state for each request and no cache."""

    is_delta: bool
    heads: tuple[int, ...]
    """Each of these counts is split among the GPUs."""
    weights: int
    convolution: int
    """The elements of its state, as for `state`."""
    state: int


class Experts(NamedTuple):
    """The mixture-of-experts layers of a model."""

    total: int
    active: int
    width: int
    shared_width: int
    layers: int


class Shape(NamedTuple):
    """The dimensions of a language model."""

    familiar: bool
    """Otherwise the model may be laid out in a way that these numbers miss."""
    hidden: int
    vocabulary: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    full_layers: int
    sliding_layers: int
    window: int
    recurrent_layers: int
    dense_layers: int
    dense_width: int
    latent: Latent | None
    recurrent: Recurrent | None
    experts: Experts | None


@per_snapshot
def shape_of(snapshot: Snapshot) -> Shape:
    config = text_config(snapshot)
    hidden = config.number("hidden_size", "n_embd", "d_model")
    heads = config.number("num_attention_heads", "n_head")
    listed = _listed_kinds(config)
    layers = config.number("num_hidden_layers", "n_layer", "num_layers") or len(listed)
    if not (hidden and heads and 0 < layers <= _MOST_LAYERS):
        raise NotKnown("the model's configuration does not give its dimensions")
    kinds = Counter(listed[:layers] or _implied_kinds(config, layers))
    # In Nemotron-H a layer is either a mixer or an MLP. In the others it is both.
    apart = config.text("model_type") == "nemotron_h"
    width = config.number("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size")
    experts = _experts(config, width, kinds["moe"] if apart else _sparse_layers(config, layers))
    recurrent = _recurrent(config, hidden) if kinds["recurrent"] else None
    is_read = not kinds["other"] and bool(recurrent or not kinds["recurrent"])
    return Shape(
        familiar=config.text("model_type") in FAMILIAR and is_read,
        hidden=hidden,
        vocabulary=config.number("vocab_size", "padded_vocab_size"),
        layers=layers,
        heads=heads,
        kv_heads=_kv_heads(config) or heads,
        head_size=config.number("head_dim", "attention_head_dim", "kv_channels")
        or max(hidden // heads, 1),
        full_layers=kinds["full"] + kinds["other"],
        sliding_layers=kinds["sliding"],
        window=config.number("sliding_window", "attention_chunk_size"),
        recurrent_layers=kinds["recurrent"],
        dense_layers=kinds["mlp"] if apart else layers - (experts.layers if experts else 0),
        dense_width=config.number("intermediate_size_mlp", "shared_intermediate_size")
        or width
        or 4 * hidden,
        latent=_latent(config),
        recurrent=recurrent,
        experts=experts,
    )


def _kv_heads(config: ModelConfig) -> int:
    if config.values.get("multi_query") and not config.values.get("new_decoder_architecture"):
        return 1
    return config.number(
        "num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num"
    )


def _listed_kinds(config: ModelConfig) -> list[str]:
    names = config.names("layer_types", "layers_block_type") or config.text(
        "hybrid_override_pattern"
    )
    return [_KINDS.get(name, "other") for name in names[:_MOST_LAYERS]]


def _implied_kinds(config: ModelConfig, layers: int) -> list[str]:
    def every(period: int, offset: int, others: str) -> list[str]:
        return ["full" if n % period == offset else others for n in range(layers)]

    if period := config.number("full_attention_interval"):
        return every(period, period - 1, "recurrent")
    if period := config.number("attn_layer_period"):
        return every(period, config.number("attn_layer_offset"), "recurrent")
    if "attn_layer_indices" in config.values:
        attends = config.items("attn_layer_indices")
        return ["full" if n in attends else "recurrent" for n in range(layers)]
    if config.number("attention_chunk_size"):
        return every(4, 3, "sliding")
    if not config.number("sliding_window") or config.values.get("use_sliding_window") is False:
        return ["full"] * layers
    period = config.number("sliding_window_pattern", "_sliding_window_pattern")
    return every(period, period - 1, "sliding") if period else ["sliding"] * layers


def _latent(config: ModelConfig) -> Latent | None:
    names = ("q_lora_rank", "kv_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim")
    return Latent(*map(config.number, names)) if config.number("kv_lora_rank") else None


def _sparse_layers(config: ModelConfig, layers: int) -> int:
    step = config.number("decoder_sparse_step", "interleave_moe_layer_step", "expert_layer_period")
    dense = config.items("mlp_only_layers")
    candidates = range(min(config.number("first_k_dense_replace"), layers), layers)
    return sum((n + 1) % (step or 1) == 0 and n not in dense for n in candidates)


def _experts(config: ModelConfig, dense_width: int, layers: int) -> Experts | None:
    count = config.number("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
    width = config.number("moe_intermediate_size") or dense_width
    if count < 2 or not (width and layers):
        return None
    shared = config.number(
        "shared_expert_intermediate_size",
        "moe_shared_expert_intermediate_size",
        "shared_intermediate_size",
    )
    always_one = int("intermediate_size_mlp" in config.values)
    shared = shared or width * (config.number("n_shared_experts") or always_one)
    return Experts(
        count, config.number("num_experts_per_tok", "experts_per_token") or 1, width, shared, layers
    )


def _recurrent(config: ModelConfig, hidden: int) -> Recurrent | None:
    """Source: `MambaStateShapeCalculator` in vLLM's `mamba_utils.py`."""
    number = config.number
    if value_heads := number("linear_num_value_heads"):
        key_heads, key_size = number("linear_num_key_heads") or 1, number("linear_key_head_dim")
        values = value_heads * number("linear_value_head_dim")
        mixed = 2 * key_heads * key_size + values
        taps = (number("linear_conv_kernel_dim") or 4) - 1
        weights = hidden * (mixed + 2 * values + 2 * value_heads)
        return Recurrent(True, (value_heads, key_heads), weights, mixed * taps, values * key_size)
    state = number("mamba_d_state", "ssm_state_size", "state_size")
    if not state:
        return None
    heads, taps = (
        number("mamba_n_heads", "mamba_num_heads"),
        (number("mamba_d_conv", "conv_kernel") or 4) - 1,
    )
    inner = heads * number("mamba_d_head", "mamba_head_dim") or hidden * (
        number("mamba_expand") or 2
    )
    if not heads:
        rank = number("mamba_dt_rank") or hidden // 16
        weights = inner * (3 * hidden + 2 * rank + 3 * state)
        return Recurrent(False, (), weights, inner * taps, inner * state)
    mixed = inner + 2 * (number("mamba_n_groups", "n_groups") or 1) * state
    weights = hidden * (mixed + 2 * inner + heads)
    return Recurrent(False, (heads,), weights, mixed * taps, inner * state)
