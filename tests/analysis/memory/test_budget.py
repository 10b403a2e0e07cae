"""The budget, against the figures of real start-ups."""

import pytest

from doctor.analysis.launch.machine import as_launched
from doctor.analysis.launch.settings import settings_of
from doctor.analysis.memory.budget import launch_budget, longest_context
from doctor.analysis.memory.kv_cache import kv_cache_needed
from doctor.snapshot.launch_spec import Tensors
from tests.support import models as m
from tests.support.launches import (
    A10,
    A100,
    H100,
    L40S,
    MIDDLE,
    NEW,
    OLD,
    RTX_3090,
    RTX_5090,
    graded,
    launch,
    mended,
)

GIB, V0, LENGTH = 1 << 30, "0.7.3", "--max-model-len"
QWEN3_06B_FP8 = m.quantized(m.QWEN3_06B, m.FP8)
HYBRID = f"{LENGTH} 8192 --kv-cache-dtype fp8 --enable-prefix-caching --max-num-batched-tokens 2096"
# By the report, in vllm-project/vllm unless it is named: the launch, and the GiB of its weights
# and cache. The cache is given where the report has the GPU's size and the utilization. Where it
# has no version, one of its date stands in.
START_UPS = {
    "#10517": (launch(f"{LENGTH} 20000", m.LLAMA_3_1_8B, RTX_3090, 1, V0), 14.9888, 3.81),
    "#10517, longer": (launch(f"{LENGTH} 29000", m.LLAMA_3_1_8B, RTX_3090, 1, V0), 14.9888, 2.89),
    "#10511": (launch("", m.LLAMA_3_8B, H100, 1, V0), 14.96, 53.29),
    "#10511, split": (launch("-tp 2", m.LLAMA_3_8B, H100, 2, V0), 7.48, None),
    "#15815": (launch(f"-tp 2 {LENGTH} 10000", m.QWEN2_5_32B, L40S, 2, V0), 30.71, 7.71),
    "#23278": (launch("", m.GPT_OSS_120B, H100, 1, "0.10.1"), 65.9651, None),
    "#17327, GPTQ": (launch("--kv-cache-dtype fp8", m.QWEN3_30B_GPTQ, RTX_3090), 15.6841, 5.34),
    "#17327, A10": (
        launch(f"-tp 4 {LENGTH} 8192 --max-num-seqs 64", m.QWEN3_30B, A10, 4),
        14.2474,
        4.55,
    ),
    "myoceane.fr": (
        launch("--gpu-memory-utilization 0.65", m.GPT_OSS_20B, A100, 1, "0.19.0"),
        13.72,
        36.56,
    ),
    "jishuzhan.net": (launch("", QWEN3_06B_FP8), 0.711, None),
    "Qwen3.5's discussion 3": (
        launch(HYBRID, m.QWEN3_5_35B_GPTQ, RTX_5090, 1, MIDDLE),
        21.06,
        5.16,
    ),
}


def budget(*arguments, **facts):
    return launch_budget(as_launched(launch(*arguments, **facts)))


def token_bytes(flags, config, length=10**6, vllm=NEW):
    snapshot = as_launched(launch(flags, config, H100, 8, vllm))
    return kv_cache_needed(snapshot, settings_of(snapshot), length).likely / length


@pytest.mark.parametrize("report", START_UPS)
def test_real_start_ups(report):
    snapshot, weights, cache = START_UPS[report]
    found = launch_budget(as_launched(snapshot))
    assert found.weights.likely / GIB == pytest.approx(weights, rel=0.01)
    assert cache is None or found.cache.low <= cache * GIB <= found.cache.high


def test_gemma_2_on_a_release_that_made_a_rotary_table_for_each_layer():
    """#7593. Those tables are 42 x 8192 x 256 x 2 bytes."""
    weights = budget("-tp 8", m.GEMMA_2_9B, A10, 8).weights.likely / GIB
    assert weights == pytest.approx(2.3463, rel=0.1)
    assert weights + 41 * 8192 * 256 * 2 / GIB == pytest.approx(2.3463, rel=0.02)


@pytest.mark.parametrize(
    ("flags", "config", "gib", "tokens"),
    [
        ("", m.LLAMA_3_1_8B, 3.81, 31232),
        ("-tp 2", m.QWEN2_5_32B, 7.71, 63152),
        ("-tp 4", m.QWEN3_235B_FP8, 8.11, 178880),
        ("", QWEN3_06B_FP8, 12.67, 118576),
        ("", m.QWEN3_1_7B, 18.78, 175856),
    ],
)
def test_the_bytes_of_a_token_are_those_that_vllm_logged(flags, config, gib, tokens):
    assert token_bytes(flags, config) == pytest.approx(gib * GIB / tokens, rel=0.015)


def test_each_kind_of_attention():
    assert token_bytes("", m.DEEPSEEK_V3) == token_bytes("-tp 8", m.DEEPSEEK_V3) == 61 * 576 * 2
    assert token_bytes("--kv-cache-dtype fp8_ds_mla", m.DEEPSEEK_V3) == 61 * 656
    assert token_bytes("-tp 8", m.QWEN3_30B) == token_bytes("-tp 4", m.QWEN3_30B) == 48 * 512
    assert token_bytes("", m.GPT_OSS_20B) == pytest.approx(12 * 2048, rel=0.01)
    assert token_bytes("", m.GEMMA_2_9B, vllm=V0) == 42 * 8192
    assert token_bytes("", m.QWEN3_5_35B_GPTQ) == pytest.approx(10 * 2048, rel=0.01)


@pytest.mark.parametrize(
    ("vllm", "flags", "share", "counts_graphs"),
    [
        (OLD, "", 0.9, False),
        ("0.20.2", "", 0.92, True),
        (NEW, "", 1, True),
        (NEW, "--no-enable-extensible-kv-cache", 0.92, True),
    ],
)
def test_each_release_has_its_own_defaults(vllm, flags, share, counts_graphs):
    found = budget(flags, m.QWEN3_8B, vllm=vllm)
    assert (found.memory.utilization.likely, found.counts_graphs) == (share, counts_graphs)


def test_a_context_is_an_error_only_past_its_best_case():
    def at(length):
        return launch(f"{LENGTH} {length:.0f}", m.LLAMA_3_1_8B, RTX_3090)

    snapshot = as_launched(at(1))
    longest = longest_context(snapshot)
    assert 0 < longest.low < longest.likely < longest.high < 131072
    assert graded(at(longest.likely)) == []
    assert graded(at(longest.high)) == ["warning kv-cache-too-small"]
    assert graded(at(longest.high + 1)) == ["error kv-cache-too-small"]
    assert int(mended(at(131072)).split()[1]) <= longest.low
    assert graded(launch(f"{LENGTH} auto", m.LLAMA_3_1_8B, RTX_3090, vllm=NEW)) == []


def test_headers_count_what_is_loaded_as_it_is_loaded():
    sizes = {
        "model.embed_tokens.weight": ("F32", 8),
        "lm_head.weight": ("BF16", 4),
        "model.layers.0.mlp.experts.up_proj.weight": ("F8_E4M3", 16),
        "model.layers.0.self_attn.k_proj.weight": ("BF16", 4),
        "model.layers.0.mlp.gate.weight": ("BF16", 1),
        "model.layers.48.mlp.experts.up_proj.weight": ("BF16", 100),
        "mtp.layers.0.fc.weight": ("BF16", 100),
    }
    model = {"tensors": tuple(Tensors(name, kind, n * GIB) for name, (kind, n) in sizes.items())}
    for flags, gib in (("", 29), ("-tp 8", 5), ("-tp 8 --cpu-offload-gb 2", 3), ("-dp 2", 21)):
        weights = budget(flags, m.QWEN3_30B, H100, 8, model=model).weights
        assert weights.likely / GIB == pytest.approx(gib, abs=0.02)


def test_an_encoder_keeps_no_cache():
    config = {**m.LLAMA_3_1_8B, "architectures": ["LlamaModel"]}
    assert graded(launch("", config, RTX_3090)) == []
