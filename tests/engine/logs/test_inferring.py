"""Errors that no signature knows: vLLM's own refusals, and others by stage, owner and kind."""

import pytest

from doctor.analysis.logs.context import RunText
from doctor.engine.catalog import INFERENCES
from doctor.engine.logs.inferring import inferred
from doctor.report import shell
from tests.support.logs import (
    SITE,
    WRAPPER,
    first,
    graded,
    logged,
    raised,
    snapshot_of,
    start,
    words,
)

UNKNOWN = "ZeroDivisionError: division by zero"


def refused(error, *frames, code="raise ValueError("):
    head, _, tail = raised(error, *frames).rpartition("return step(state)")
    return head + code + tail


@pytest.mark.parametrize("inference", INFERENCES, ids=lambda inference: inference.cause.id)
def test_each_inference_recognizes_its_own_example(inference):
    frame = inference.example_frame
    text = refused(inference.example, frame) if frame else inference.example
    snapshot = snapshot_of(text)
    hit = inferred(list(RunText(snapshot.log.runs[-1], snapshot))[-1:])
    assert hit.signature is inference
    assert first(text).id == inference.cause.id


@pytest.mark.parametrize(
    ("stage", "frames"),
    [
        ("install", ["setuptools/build_meta.py:run_setup"]),
        ("import", ["<frozen importlib._bootstrap>:_load", "zebra/a.py:<module>"]),
        ("arguments", ["vllm/utils.py:parse_args"]),
        ("configuration", ["vllm/engine/arg_utils.py:create_engine_config"]),
        ("tokenizer", ["vllm/engine/llm_engine.py:__init__", "vllm/a.py:get_tokenizer"]),
        ("weights", ["load_model", "vllm/model_executor/models/llama.py:__init__"]),
        ("adapter", ["execute_model", "vllm/lora/worker_manager.py:_load_adapter"]),
        ("profiling", ["profile_run", "execute_model"]),
        ("graph capture", ["compile_or_warm_up_model", "capture_model", "_dummy_run"]),
        ("serving", ["run_busy_loop", "execute_model"]),
        (None, ["/home/a/run.py:get_model"]),
    ],
)
def test_the_stage_by_the_frames(stage, frames):
    finding = first(raised(UNKNOWN, *frames))
    assert (finding.id, finding.stage) == ("unrecognized-error", stage)


def test_the_stage_by_how_far_the_log_has_come():
    loading = start() + logged("Starting to load model a/b")
    assert first(loading + UNKNOWN).stage == "weights"
    assert first(loading + raised(WRAPPER, "vllm/a.py:create_engine_config")).stage == "weights"


@pytest.mark.parametrize(
    ("owner", "text"),
    [
        ("vllm", raised(UNKNOWN, "main", "/usr/lib/python3.12/statistics.py:mean")),
        ("vllm", raised(UNKNOWN, "main", "pydantic/_internal/_dataclasses.py:__init__")),
        ("flashinfer", raised(UNKNOWN, "main", "flashinfer/a.py:run", "torch/_ops.py:__call__")),
        ("lm-eval", raised(UNKNOWN, "lm_eval/a.py:run")),
        ("model code", raised(UNKNOWN, "main", "/m/transformers_modules/zebra/model.py:run")),
        ("script", raised(UNKNOWN, "/home/a/run.py:<module>")),
        ("safetensors", raised("safetensors_rust.SafetensorError: no", "main")),
        ("jinja2", "jinja2.exceptions.TemplateError: roles must alternate"),
        (None, UNKNOWN),
    ],
)
def test_the_owner(owner, text):
    assert first(text).owner == owner


def test_the_next_step_rehearses_that_very_launch_without_its_secrets():
    arguments = {"api_key": ["hunter2"], "enforce_eager": True, "enable_prefix_caching": False}
    launch = start(model="a/b; rm x", hf_overrides={"k": [1]}, **arguments)
    finding = first(launch + raised(UNKNOWN, "load_model"))
    assert list(map(shell.line, finding.instructions.commands)) == [
        "vllm-doctor preflight --deep -- vllm serve 'a/b; rm x' --hf-overrides '{\"k\": [1]}' "
        "--enforce-eager --no-enable-prefix-caching"
    ]


def test_a_typed_command_is_rehearsed_too():
    typed = "$ vllm serve a/b --api-key hunter2 -tp 2 2>&1 | tee log\n"
    commands = first(typed + raised(UNKNOWN, "load_model")).instructions.commands
    assert commands[0][4:] == ("vllm", "serve", "a/b", "-tp", "2")


def test_a_refusal_names_its_flag_its_releases_and_the_first_without_it():
    error = "ValueError: Speculative decoding with pipeline parallelism is not supported"
    finding = first(error)
    assert (finding.id, finding.owner) == ("flag-invalid", "vllm")
    assert "--pipeline-parallel-size" in words(finding)
    limit = "AssertionError: TPU does not support speculative decoding"
    said = words(first(start("0.11.0") + limit))
    assert "0.14.0 is the first without the check" in said
    assert "try vLLM 0.14.0 or newer" in said
    assert "first without" not in words(first(start("0.20.0") + limit))


def test_a_refusal_that_pydantic_wraps_or_a_paste_cuts_off():
    message = "Pipeline parallelism is not supported for this model. Supported models implement"
    wrapped = f"ValidationError: 1 validation error for VllmConfig\n  Value error, {message} the"
    assert "Set --pipeline-parallel-size to 1" in words(first(wrapped))


def test_the_same_words_from_another_package_are_not_vllms():
    error = "ValueError: Speculative decoding with pipeline parallelism is not supported"
    assert graded(refused(error, "sglang/a.py:check")) == ["error unrecognized-error"]


def test_an_assertion_without_a_message_is_known_by_its_code():
    place = "vllm/v1/attention/backends/flash_attn.py:__init__"
    text = refused("AssertionError", place, code="assert is_fa_version_supported(self.fa_version)")
    finding = first(text)
    assert finding.id == "gpu-arch-unsupported"
    assert finding.instructions.env == {"VLLM_USE_V1": "0", "VLLM_ATTENTION_BACKEND": "XFORMERS"}
    assert graded(refused("AssertionError", place, code="assert zebra")) == [
        "error unrecognized-error"
    ]


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("0.11.0", "VLLM_ATTENTION_BACKEND=TRITON_ATTN"),
        ("0.35.0", "--attention-backend TRITON_ATTN"),
    ],
)
def test_a_backend_that_fits_is_given_as_that_release_takes_it(version, expected):
    error = "RuntimeError: FlashAttention only supports Ampere GPUs or newer."
    assert expected in words(first(start(version) + error))


def test_transformers_is_held_to_what_existed_when_that_vllm_came_out():
    error = raised(
        "AttributeError: 'Gemma3TextConfig' object has no attribute 'zebra'",
        "vllm/model_executor/models/gemma3.py:__init__",
    )

    def with_transformers(version):
        listed = f"Package Version\n------- -------\ntransformers {version}\n"
        return first(listed + start("0.8.5") + error)

    assert "'transformers>=4.51.1,<=4.51.3" in words(with_transformers("4.53.0"))
    assert "most likely" not in with_transformers("4.53.0").title
    assert "most likely" in first(start("0.8.5") + error).title
    assert with_transformers("4.51.3").id == "unrecognized-error"
    assert graded(error.replace("Gemma3Text", "Zebra")) == ["error unrecognized-error"]


def test_vllms_word_on_an_error_that_it_caught_comes_first():
    inner = raised("KeyError: 'zebra'", "vllm/a.py:lookup")
    outer = "ValueError: Speculative decoding with pipeline parallelism is not supported"
    chained = f"{inner}\nDuring handling of the above exception, another exception occurred:\n\n"
    assert first(chained + refused(outer, "vllm/a.py:check")).id == "flag-invalid"


def test_a_fault_of_the_gpu_in_a_loader_is_not_the_checkpoints():
    error = "RuntimeError: CUDA error: unspecified launch failure"
    assert graded(raised(error, f"{SITE}/vllm/a.py:weight_loader")) == ["error native-crash"]


def test_what_is_required_is_turned_on_and_nothing_is_dropped_in_its_place():
    lacking = "ValueError: enable_expert_parallel must be True to use EPLB."
    assert first(lacking).instructions.flags == ("--enable-expert-parallel",)
    remedy = first(
        "TypeError: Error: --enable-auto-tool-choice requires --tool-call-parser"
    ).instructions
    assert (remedy.flags, remedy.remove) == ((), ())


def test_an_unknown_quantization_is_the_flags_fault_only_if_it_was_given():
    error = "ValueError: Unknown quantization method: int3. Must be one of ['awq']."
    assert graded(start(quantization="int3") + error) == ["error flag-invalid"]
    assert graded(start() + error) == ["error quant-unsupported"]
