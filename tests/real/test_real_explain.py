"""`explain` on what a real vLLM prints when it fails."""

import json

import pytest

from tests.support.real import built
from tests.support.running import Checked, doctor, run

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 256,
    "num_attention_heads": 8,
    "max_position_embeddings": 512,
}


def explained(command, rig, **how):
    result = run(command, rig=rig, env={"HF_HUB_OFFLINE": "1"}, **how)
    text = result.stdout + result.stderr
    return Checked(doctor("explain", "--format", "json", stdin=text, rig=None))


def serve(name, tmp_path, *flags, rig="8xh100", **how):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    command = [built(name) / "bin/vllm", "serve", tmp_path, "--host", "127.0.0.1", *flags]
    return explained([*command, "--skip-tokenizer-init", "--load-format", "dummy"], rig, **how)


@pytest.mark.parametrize(
    ("flags", "cause", "instead"),
    [
        (["--zebra"], "flag-unknown", []),
        (["--max-model-len", "9999"], "flag-invalid", ["--max-model-len", "512"]),
        (["-tp", "3"], "tp-indivisible", ["--tensor-parallel-size", "2"]),
    ],
)
def test_a_rejected_launch(tmp_path, flags, cause, instead):
    report = serve("healthy", tmp_path, *flags)
    assert (report.roots[0], report.first["remedy"]["flags"]) == (cause, instead)


def test_a_refusal_that_no_signature_knows_is_found_in_the_index(tmp_path):
    report = serve("newest", tmp_path, "--enable-lora", "--max-loras=4", "--max-cpu-loras=2")
    finding = report.first
    assert (finding["id"], finding["stage"], finding["owner"]) == (
        "flag-invalid",
        "configuration",
        "vllm",
    )
    assert "--max-cpu-loras, --max-loras" in finding["title"]


def test_no_driver(tmp_path):
    assert serve("healthy", tmp_path, rig="driver-not-loaded").graded == ["error no-gpu-visible"]


def test_a_checkout_in_the_working_directory(tmp_path):
    report = serve("healthy", tmp_path, rig="3x3090-1x3090ti", cwd=built("shadowed"))
    assert report.graded == ["error source-shadowing", "warning mixed-gpus"]
