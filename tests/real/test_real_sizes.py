"""The parameters that preflight counts from a configuration, against those of transformers."""

import json

from doctor.analysis.launch.shape import shape_of
from doctor.analysis.memory.weights import parameters
from doctor.data.models import FAMILIAR
from tests.support.launches import launch
from tests.support.real import built
from tests.support.running import run

COUNT = """
import json, sys, torch, transformers
for kind, sizes in json.loads(sys.argv[1]).items():
    config = transformers.AutoConfig.for_model(kind, **sizes)
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config)
    print(json.dumps([json.loads(config.to_json_string(use_diff=False)), model.num_parameters()]))
"""
# What the defaults of these types leave out, or would leave untried.
SIZES = {
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "bamba": {"attn_layer_indices": [9, 18, 27]},
    "granitemoehybrid": {"layer_types": ["mamba", "mamba", "mamba", "attention"] * 8},
}
# Kimi K2 has the layout of DeepSeek V3 under another name. The others wrap their `_text` type.
WITHOUT_A_CLASS = {"kimi_k2", "qwen2_vl", "qwen2_5_vl"}


def test_each_familiar_type_is_counted_as_transformers_counts_it(tmp_path):
    kinds = sorted(FAMILIAR.keys() - WITHOUT_A_CLASS)
    sizes = json.dumps({kind: SIZES.get(kind, {}) for kind in kinds})
    result = run([built("newest") / "bin/python", "-c", COUNT, sizes], env={"HOME": tmp_path})
    assert result.returncode == 0, result.stderr[-2000:]
    errors = {}
    for kind, line in zip(kinds, result.stdout.splitlines(), strict=True):
        config, count = json.loads(line)
        # The bare model has no head.
        snapshot = launch("", {**config, "tie_word_embeddings": True})
        assert shape_of(snapshot).familiar, kind
        errors[kind] = round(sum(parameters(snapshot).values()) / count - 1, 3)
    assert {kind: error for kind, error in errors.items() if abs(error) > 0.015} == {}
