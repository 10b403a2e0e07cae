"""Models against GPUs and releases."""

import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import to_builtins
from msgspec.structs import replace

from doctor.analysis.launch.machine import as_launched
from doctor.engine.catalog import PREFLIGHT_RULES
from doctor.engine.correction import corrected
from doctor.engine.diagnose import diagnose
from doctor.report.launch import launch_report
from doctor.snapshot.kernels import KernelFile, KernelSet, Ptx
from doctor.snapshot.launch_spec import Tensors
from doctor.snapshot.machine import Driver, PeerLink
from tests.support import generated
from tests.support import models as m
from tests.support.launches import (
    A10,
    H20,
    H100,
    MIDDLE,
    NEW,
    OLD,
    RTX_5090,
    T4,
    V100,
    cards,
    findings,
    graded,
    launch,
    mended,
    said,
)

HYBRID = "--kv-cache-dtype fp8 --enable-prefix-caching --max-model-len 8192"
TP, SHARE = "--tensor-parallel-size", "--gpu-memory-utilization"
QWEN3_8B_GPTQ = m.quantized(m.QWEN3_8B, m.GPTQ)


def test_weights_that_do_not_fit_are_offered_fp8_or_more_gpus():
    snapshot = launch("-tp 4", m.QWEN3_235B, H20, 4)
    assert graded(snapshot) == ["error weights-oom"]
    assert "an FP8 checkpoint" in said(snapshot)
    assert "8 GPUs" in said(snapshot)
    assert mended(snapshot) is None
    assert graded(launch("-tp 4", m.QWEN3_235B_FP8, H20, 4)) == []
    assert mended(launch("", m.QWEN3_235B, H20, 8)) == f"{TP} 8"


def test_fp8_is_not_offered_to_a_gpu_that_cannot_run_it():
    assert "a 4-bit checkpoint" in said(launch("--dtype half", m.QWEN3_8B, T4))


def test_fp8_blocks_must_be_whole():
    flags = "-tp 8"
    snapshot = launch(flags, m.QWEN3_235B_FP8, H100, 8)
    assert graded(snapshot) == ["error tp-indivisible"]
    for words in ("192", "128", f"{TP} 4", "expert parallelism"):
        assert words in said(snapshot)
    assert mended(snapshot) == f"{flags} --enable-expert-parallel"
    assert graded(launch(flags, m.QWEN3_235B_FP8, H100, 8, NEW)) == ["warning tp-indivisible"]


@pytest.mark.parametrize(
    ("config", "tp", "finding", "words"),
    [
        (m.QWEN3_8B, 3, "error", "32 attention heads"),
        (m.QWEN2_5_32B, 5, "error", "8 KV heads"),
        (m.quantized({**m.QWEN3_8B, "intermediate_size": 29568}, m.GPTQ), 2, "error", "14784"),
        (m.quantized(m.QWEN3_30B, m.AWQ), 4, "warning", "192 of the 768"),
        ({**m.QWEN2_5_32B, "model_type": "strange"}, 5, "warning", "8 KV heads"),
        (m.QWEN3_30B, 8, None, ""),
        (m.DEEPSEEK_V3, 8, None, ""),
    ],
)
def test_what_must_divide(config, tp, finding, words):
    snapshot = launch(
        f"-tp {tp} --max-model-len 4k",
        config,
        ("H200", (9, 0), 143771),
        8,
        MIDDLE,
    )
    assert graded(snapshot) == ([f"{finding} tp-indivisible"] if finding else [])
    assert not finding or words in said(snapshot)


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("-tp 2 -pp 2", ["error too-few-gpus"]),
        ("-dp 4", ["error too-few-gpus"]),
        ("CUDA_VISIBLE_DEVICES=1 vllm serve /m -tp 2", ["error too-few-gpus"]),
        ("-tp 2", []),
        ("-dp 4 -dpl 2", []),
        ("-tp 2 -pp 2 --nnodes 2", []),
        ("-tp 2 -pp 2 --distributed-executor-backend ray", []),
    ],
)
def test_enough_gpus_unless_the_launch_spans_machines(line, found):
    assert graded(launch(line, m.QWEN3_8B, H100, 2)) == found


def test_custom_all_reduce_is_judged_for_the_launchs_own_gpus():
    assert graded(launch("-tp 4", m.QWEN3_30B, A10, 4)) == ["warning pcie-custom-allreduce"]
    assert graded(launch("-tp 2 -pp 2", m.QWEN3_8B, A10, 4)) == []
    islands = tuple(PeerLink(a, b, a // 4 == b // 4) for b in range(8) for a in range(b))
    for visible, found in (("4,5,6,7", []), ("2,3,4,5", ["warning pcie-custom-allreduce"])):
        line = f"CUDA_VISIBLE_DEVICES={visible} vllm serve /m -tp 4"
        assert graded(launch(line, m.QWEN3_8B, H100, 8, peer_links=islands)) == found


def test_gptq_experts_meet_the_marlin_bug_only_on_its_releases():
    snapshot = launch("", m.QWEN3_30B_GPTQ)
    assert graded(snapshot) == ["error known-vllm-bug"]
    assert mended(snapshot) == "--quantization moe_wna16"
    assert mended(launch("", m.quantized(m.QWEN3_30B, {**m.GPTQ, "desc_act": True}))) is None
    assert graded(launch("", m.QWEN3_30B_GPTQ, vllm="0.9.0")) == []
    assert graded(launch("", QWEN3_8B_GPTQ)) == []
    assert graded(launch("", m.quantized(m.QWEN3_30B, m.AWQ))) == []


def test_a_quantized_router_is_told_from_the_headers():
    for name, found in (("gate.qweight", ["error known-vllm-bug"]), ("gate.weight", [])):
        model = {"tensors": (Tensors(f"model.layers.0.mlp.{name}", "I32", 4096),)}
        assert graded(launch("", m.QWEN3_30B_GPTQ, vllm="0.10.2", model=model)) == found


@pytest.mark.parametrize(
    ("vllm", "settings", "is_hit"),
    [
        ("0.10.0", m.AWQ, True),
        ("0.10.1.1", m.GPTQ, False),
        ("0.10.2", m.AWQ, False),
        ("0.10.2", {**m.GPTQ, "autoround_version": "0.6"}, False),
        ("0.11.0", m.GPTQ, False),
    ],
)
def test_some_releases_load_a_quantized_router(vllm, settings, is_hit):
    model = {"tensors": (Tensors("model.layers.0.mlp.gate.qweight", "I32", 4096),)}
    snapshot = launch("", m.quantized(m.QWEN3_30B, settings), vllm=vllm, model=model)
    assert graded(snapshot) == ["error known-vllm-bug"] * is_hit


def test_a_hybrids_block_must_fit_a_batch_where_the_release_asserts_it():
    flags = f"{HYBRID} --max-num-batched-tokens 2048 {SHARE} 0.9 --dtype float16"
    warnings = ["warning dtype-unsupported", "warning runtime-oom"]
    snapshot = launch(flags, m.QWEN3_5_35B_GPTQ, RTX_5090, vllm=MIDDLE)
    assert graded(snapshot) == ["error batch-below-block-size", *warnings]
    assert "2096" in said(snapshot)
    assert (
        mended(snapshot) == f"{HYBRID} --max-num-batched-tokens 2096 {SHARE} 0.85 --dtype bfloat16"
    )
    assert graded(launch(flags, m.QWEN3_5_35B_GPTQ, RTX_5090, vllm=NEW)) == warnings
    assert graded(launch(HYBRID, m.QWEN3_5_35B_GPTQ, RTX_5090, vllm=NEW)) == []
    # A large GPU has batches of 8192, and without prefix caching nothing is aligned.
    assert graded(launch(HYBRID, m.QWEN3_5_35B_GPTQ, H100, vllm=MIDDLE)) == []
    without = f"--kv-cache-dtype fp8 --max-model-len 8k {SHARE} 0.85"
    assert graded(launch(without, m.QWEN3_5_35B_GPTQ, RTX_5090, vllm=MIDDLE)) == []


@pytest.mark.parametrize("gpu", [V100, T4])
def test_bfloat16_needs_ampere(gpu):
    snapshot = launch("--dtype bfloat16", m.QWEN3_06B, gpu, vllm=MIDDLE)
    assert (graded(snapshot), mended(snapshot)) == (["error dtype-unsupported"], "--dtype float16")
    assert graded(launch("", m.QWEN3_06B, gpu, vllm=OLD)) == ["error dtype-unsupported"]
    assert graded(launch("", m.QWEN3_06B, gpu, vllm=MIDDLE)) == []
    assert graded(launch("--kv-cache-dtype fp8", m.QWEN3_06B, gpu, vllm=NEW)) == [
        "error dtype-unsupported"
    ]


@pytest.mark.parametrize(
    ("flags", "config", "gpu", "finding", "corrected"),
    [
        ("--dtype half", m.quantized(m.QWEN3_06B, m.FP8), T4, "quant", None),
        ("", m.quantized(m.QWEN3_06B, m.AWQ), H100, "quant", None),
        ("-q fp8 --port 1", QWEN3_8B_GPTQ, H100, "quant", "--port 1"),
        ("-q gptq --port 1", m.QWEN3_8B, H100, "quant", "--port 1"),
        ("-q gptq_marlin --dtype half", QWEN3_8B_GPTQ, V100, "quant", "--dtype half"),
        ("-q gptq", QWEN3_8B_GPTQ, H100, "dtype", "-q gptq --dtype float16"),
        ("--dtype half", QWEN3_8B_GPTQ, V100, None, None),
        ("-q fp8", m.QWEN3_8B, H100, None, None),
    ],
)
def test_quantization_is_judged_by_the_installed_classes(
    flags, config, gpu, finding, corrected, tiny
):
    snapshot = launch(flags, config, gpu, **tiny)
    assert graded(snapshot) == ([f"error {finding}-unsupported"] if finding else [])
    assert mended(snapshot) == corrected


@pytest.mark.parametrize(
    ("config", "flags", "severity"),
    [
        (m.QWEN3_30B_GPTQ, "", "error"),
        (m.QWEN3_30B_GPTQ, "-q moe_wna16", "warning"),
        (QWEN3_8B_GPTQ, "", "warning"),
        (m.QWEN3_30B, "", "warning"),
    ],
)
def test_marlin_as_ptx_is_an_error_only_for_a_model_that_needs_it(config, flags, severity):
    sets = (KernelSet(40, ("80", "90")), KernelSet(9, ("80",), (Ptx("80", (9, 2)),)))
    files = (KernelFile("vllm", "/site-packages/vllm/_C.abi3.so", sets),)
    driver = Driver("580.95.05", (13, 0))
    snapshot = as_launched(launch(flags, config, vllm=NEW, kernel_files=files, driver=driver))
    found = diagnose(snapshot, (), PREFLIGHT_RULES).findings
    assert [f.severity.value for f in found if f.id == "ptx-too-new"] == [severity]


MARLIN = (KernelSet(40, ("80", "90")), KernelSet(9, ("80",), (Ptx("80", (9, 2)),)))
ONLY_PTX = (KernelSet(76, ("80",), (Ptx("80", (9, 2)),)),)


def test_an_error_for_marlin_keeps_the_evidence_on_a_gpu_that_the_launch_does_not_take():
    gpus = (*cards(H100), cards(RTX_5090, 2)[1])
    files = tuple(
        KernelFile("vllm", f"/site-packages/vllm/{module}.abi3.so", sets)
        for module, sets in (("_moe_C", MARLIN), ("_vllm_fa2_C", ONLY_PTX))
    )
    facts = {"gpus": gpus, "kernel_files": files, "driver": Driver("580.95.05", (13, 0))}
    line = "CUDA_DEVICE_ORDER=PCI_BUS_ID vllm serve /models/it"
    snapshot = as_launched(launch(line, m.QWEN3_30B_GPTQ, vllm=NEW, **facts))
    found = [f for f in diagnose(snapshot, (), PREFLIGHT_RULES).findings if f.id == "ptx-too-new"]
    assert any("It hits every model" in line for finding in found for line in finding.evidence)


@pytest.mark.parametrize(
    ("module", "sets", "config", "flags", "verdict", "kinds"),
    [
        ("_C", MARLIN, m.QWEN3_8B, "", "This model is not hit", "GPTQ, AWQ"),
        ("_C", MARLIN, QWEN3_8B_GPTQ, "", "Whether this model is hit is not known", "GPTQ, AWQ"),
        ("_C", MARLIN, m.QWEN3_8B, "-q fp8", "Whether this model is hit is not known", "GPTQ"),
        ("_moe_C", MARLIN, QWEN3_8B_GPTQ, "", "This model is not hit", "mixture-of-experts"),
        ("_moe_C", ONLY_PTX, m.QWEN3_30B, "", "This model is hit", "mixture-of-experts"),
        ("_vllm_fa2_C", ONLY_PTX, m.QWEN3_8B, "", "This model is not hit", "ALiBi"),
        ("_vllm_fa2_C", ONLY_PTX, m.QWEN3_8B, "-ac.flash_attn_version=2", "Whether", "ALiBi"),
        ("_vllm_fa2_C", ONLY_PTX, {**m.QWEN3_8B, "model_type": "bloom"}, "", "Whether", "ALiBi"),
    ],
)
def test_a_kernel_warning_says_whom_it_hits(module, sets, config, flags, verdict, kinds):
    files = (KernelFile("vllm", f"/site-packages/vllm/{module}.abi3.so", sets),)
    driver = Driver("580.95.05", (13, 0))
    snapshot = as_launched(launch(flags, config, vllm=NEW, kernel_files=files, driver=driver))
    (found,) = (
        f for f in diagnose(snapshot, (), PREFLIGHT_RULES).findings if f.id == "ptx-too-new"
    )
    assert found.evidence[0].startswith(verdict)
    assert kinds in found.evidence[1]
    assert "fat binaries" not in str(found.evidence)
    assert "fat binaries" in found.details[0]


def test_an_architecture_is_an_error_only_if_nothing_can_run_it(tiny):
    support = replace(tiny["vllm_support"], architectures=("LlamaForCausalLM",))
    unread = replace(support, model_types=("llama",))
    snapshot = launch("", m.QWEN3_8B, vllm="0.7.3", vllm_support=unread)
    assert graded(snapshot) == ["error model-too-new"]
    assert "came with vLLM 0.8.4" in said(snapshot)
    assert graded(launch("", m.QWEN3_8B, vllm_support=support)) == ["warning model-too-new"]
    assert graded(launch("", m.LLAMA_3_8B, vllm_support=unread)) == []
    old = replace(tiny["vllm_support"], model_types=("llama",))
    assert graded(launch("", m.QWEN3_8B, vllm_support=old)) == ["error transformers-too-old"]
    remote = launch("", {**m.QWEN3_8B, "auto_map": {"AutoConfig": "a.B"}}, vllm_support=old)
    assert (graded(remote), mended(remote)) == (["error model-access"], "--trust-remote-code")


def test_yarn_lengthens_the_context_only_on_releases_that_scale_by_it():
    config = {**m.QWEN3_06B, "rope_scaling": generated.YARN}
    assert graded(launch("--max-model-len 128K", config)) == []
    assert graded(launch("--max-model-len 128K", config, vllm=NEW)) == ["error flag-invalid"]
    line = "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm serve /m --max-model-len 128K"
    assert graded(launch(line, config, vllm=NEW)) == []


@pytest.mark.parametrize(
    ("vllm", "flags", "found"),
    [
        (MIDDLE, "", ["error gpu-busy"]),
        (MIDDLE, f"{SHARE} 0.4", []),
        (OLD, "", ["warning gpu-busy"]),
        (OLD, f"{SHARE} 0.55", ["error kv-cache-too-small", "warning gpu-busy"]),
        (NEW, "", ["warning gpu-busy"]),
        (NEW, "--kv-cache-memory-bytes 10G", ["error gpu-busy"]),
    ],
)
def test_each_release_treats_other_processes_in_its_own_way(vllm, flags, found):
    busy = cards(H100, memory_used=40 << 30)
    assert graded(launch(flags, m.QWEN3_8B, vllm=vllm, gpus=busy)) == found


def test_a_free_gpu_is_chosen_before_a_smaller_share():
    gpus = (*cards(H100, memory_used=40 << 30), cards(H100, 2)[1])
    command = corrected(launch("", m.QWEN3_8B, vllm=MIDDLE, gpus=gpus)).snapshot.serving.command
    assert command.env["CUDA_VISIBLE_DEVICES"] == "1"
    assert mended(launch("", m.QWEN3_8B, vllm=MIDDLE, gpus=gpus[:1])) == f"{SHARE} 0.48"


def test_a_share_near_the_whole_leaves_no_room_for_graphs():
    flags = f"--max-model-len 8k {SHARE} 0.99"
    assert graded(launch(flags, m.QWEN3_8B, A10)) == ["warning cuda-graph-oom"]
    assert graded(launch(f"{flags} --enforce-eager", m.QWEN3_8B, A10)) == []
    assert graded(launch(flags, m.QWEN3_8B, A10, vllm=NEW)) == []


MODELS = [*generated.MODELS.values(), m.QWEN3_5_35B_GPTQ, m.GPT_OSS_20B, m.DEEPSEEK_V3]


@settings(max_examples=150)
@given(
    st.randoms(use_true_random=False),
    st.sampled_from(MODELS),
    st.sampled_from([T4, A10, H100, RTX_5090]),
    st.sampled_from([1, 2, 8]),
    st.sampled_from([OLD, MIDDLE, NEW]),
)
def test_a_corrected_command_has_no_error_and_needs_no_more_changes(
    tiny, random, config, gpu, count, vllm
):
    words = generated.a_launch(random, tiny["vllm_parser"].value.flags)[4:]
    snapshot = launch(shlex.join(words), config, gpu, count, vllm, vllm_parser=tiny["vllm_parser"])
    findings(snapshot)
    if correction := corrected(snapshot):
        assert not any(line.startswith("error") for line in graded(correction.snapshot))
        assert corrected(correction.snapshot) is None


_ODD = st.sampled_from(
    [None, True, 0, -1, 1, 3, 1.5, 1e300, 10**30, "", "x", [], [0], [[]], {}, {"a": 1}]
)


@settings(max_examples=300)
@given(st.sampled_from(MODELS), st.data())
def test_no_configuration_breaks_a_rule(config, data):
    def damaged(values):
        keys = data.draw(st.sets(st.sampled_from(sorted(values)), max_size=2))
        inner = {k: damaged(v) for k, v in values.items() if isinstance(v, dict) and v}
        return {**values, **inner, **{key: data.draw(_ODD) for key in sorted(keys)}}

    snapshot = launch("-tp 2 --enable-prefix-caching", damaged(config), A10, 2, MIDDLE)
    findings(snapshot)
    document = launch_report(as_launched(snapshot), corrected(snapshot)).document
    json.dumps(to_builtins(document), allow_nan=False)


def test_more_sequences_than_a_batch_has_tokens():
    batch, many = "--max-num-batched-tokens", "--max-num-seqs 4096 --max-model-len 4096"
    by_default = launch(many, m.QWEN3_06B, A10)
    assert graded(by_default) == ["warning flag-invalid"]
    assert mended(by_default) == f"{many} {batch} 4096"
    assert graded(launch(many, m.QWEN3_06B, H100)) == []
    assert graded(launch(f"{many} {batch} 2048", m.QWEN3_06B, H100)) == ["error flag-invalid"]
    assert "warning flag-invalid" not in graded(launch(many, m.QWEN3_06B, count=0))


@pytest.mark.parametrize(("config", "size"), [(m.QWEN3_8B, 2), (m.QWEN3_30B, 4)])
def test_the_size_that_is_advised_is_one_that_fits(config, size):
    first = findings(launch("-tp 3 --max-model-len 4k", config, A10, 4))[0]
    assert (first.id, first.remedy.flags) == ("tp-indivisible", (TP, str(size)))
