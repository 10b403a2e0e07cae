"""Finding the first real failure among wrappers, workers, echoes and restarts."""

from itertools import chain

import pytest

from tests.support.logs import (
    ANSWERED,
    CAME_UP,
    HEALTHY,
    OOM,
    SITE,
    WRAPPER,
    explain,
    first,
    graded,
    logged,
    raised,
    start,
    words,
)

DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"
DEAD = "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue."
NCCL = "RuntimeError: NCCL error: unhandled system error (run with NCCL_DEBUG=INFO for details)"
UNKNOWN = raised("ZeroDivisionError: division by zero", "step", "divide")
PORT = raised("OSError: [Errno 98] Address already in use")


def interleaved(*texts):
    rows = zip(*(text.splitlines(keepends=True) for text in texts), strict=True)
    return "".join(chain.from_iterable(rows))


def test_interleaved_workers_keep_their_own_frames():
    ours = logged(raised(OOM, "a", "capture_model"), "ERROR", "Worker_TP0 pid=1")
    theirs = logged(raised(NCCL, "load_model", "b"), "ERROR", "Worker_TP1 pid=2")
    text = interleaved(theirs, ours) + raised(WRAPPER)
    assert graded(text) == ["error cuda-graph-oom"]
    assert "in capture_model (Worker_TP0 pid=1)" in words(first(text))


def test_repeats_are_folded_and_counted():
    workers = [logged(UNKNOWN, "ERROR", f"Worker_TP{n} pid={n}") for n in range(8)]
    assert "(8 times): ZeroDivisionError" in words(first("".join(workers)))


def test_the_innermost_unknown_error_is_given_with_its_line():
    text = start() + UNKNOWN + DURING + raised("RuntimeError: the step failed")
    line = text.splitlines().index("ZeroDivisionError: division by zero") + 1
    assert first(text).evidence[0] == f"Line {line}: ZeroDivisionError: division by zero"
    assert "the step failed" in first(text).evidence[-1]


def test_a_known_error_outranks_the_lookup_that_it_was_raised_from():
    known = raised("ValueError: Transformers does not recognize this architecture.")
    assert graded(raised("KeyError: 'zebra'") + DURING + known) == ["error transformers-too-old"]


def test_an_echo_counts_only_where_nothing_else_failed():
    assert graded(raised(NCCL)) == ["error nccl-network"]
    assert graded(raised(NCCL) + UNKNOWN) == ["error unrecognized-error"]


def test_a_warning_becomes_the_cause_once_the_start_fails():
    error = "ImportError('libcudart.so.12: cannot open shared object file')"
    warning = logged(f"Failed to import from vllm._C with {error}", "WARNING")
    symptom = raised("AttributeError: '_OpNamespace' '_C' object has no attribute 'rms_norm'")
    assert graded(warning + logged("Starting to load model a/b")) == [
        "warning cuda-runtime-missing"
    ]
    assert graded(warning) == ["error cuda-runtime-missing"]
    assert graded(warning + CAME_UP) == ["info cuda-runtime-missing"]
    assert graded(warning + raised(WRAPPER)) == ["error cuda-runtime-missing"]
    assert "only a warning" in words(first(warning + raised(WRAPPER)))
    assert graded(warning + symptom) == [
        "error cuda-runtime-missing",
        "extension-missing < cuda-runtime-missing",
    ]


def test_a_subprocess_that_imports_a_checkout():
    symbol = "ImportError: /src/vllm/vllm/_C.abi3.so: undefined symbol: _ZN3c105ErrorC2Ev"
    text = logged(
        raised("RuntimeError: Error raised in subprocess:", "vllm/model_executor/registry.py:run")
        + raised(symbol, "/usr/lib/runpy.py:run", "/src/vllm/vllm/__init__.py:<module>"),
        "ERROR",
    )
    assert graded(text) == ["error source-shadowing", "torch-abi-mismatch < source-shadowing"]
    assert "checkout in /src/vllm hides" in first(text).title
    assert graded(text.replace(SITE, "/src/vllm")) == ["error torch-abi-mismatch"]
    other = raised("torch.OutOfMemoryError: CUDA out of memory.", "load_model")
    assert "error weights-oom" in graded(text + other)


def test_the_logs_of_several_people_do_not_explain_each_other():
    symbol = "ImportError: /src/vllm/vllm/_C.abi3.so: undefined symbol: _ZN3c105ErrorC2Ev"
    from_source = raised(symbol, "/home/a/run.py:<module>", "/src/vllm/vllm/__init__.py:<module>")
    assert graded(from_source + raised(OOM, "load_model")) == [
        "error torch-abi-mismatch",
        "error weights-oom",
    ]
    cpu_only = raised("AssertionError: Torch not compiled with CUDA enabled")
    runtime = raised("ImportError: libcudart.so.12: cannot open shared object file")
    assert "cuda-runtime-missing < torch-cpu-build" in graded(cpu_only + runtime)
    assert "error cuda-runtime-missing" in graded(cpu_only + runtime.replace("/srv/", "/opt/"))


@pytest.mark.parametrize(
    ("lead", "frames", "blamed", "goes_back"),
    [
        ("", ["lm_eval/models/hf_vlms.py:<module>"], "lm-eval", False),
        ("", ["/home/a/run.py:<module>"], "this program", False),
        (start("0.11.0"), ["lm_eval/models/hf_vlms.py:<module>"], "lm-eval", True),
        ("", ["vllm/config.py:<module>"], "this vLLM", True),
        (
            start("0.35.0"),
            ["vllm/config.py:load", "/c/modules/transformers_modules/a/b.py:<module>"],
            "the model's own code",
            False,
        ),
    ],
)
def test_transformers_goes_back_only_for_a_vllm_that_allows_it(lead, frames, blamed, goes_back):
    error = "AttributeError: module transformers has no attribute AutoModelForVision2Seq"
    finding = first(lead + raised(error, *frames, "transformers/utils/import_utils.py:__getattr__"))
    assert finding.title.endswith(f"too new for {blamed}")
    assert ("transformers<5" in repr(finding.instructions.commands)) == goes_back


@pytest.mark.parametrize(
    "line",
    [
        "curl -u admin:planted http://localhost:8000",
        "curl --user=admin:planted http://localhost:8000",
        "['curl', '-u', 'admin:planted']",
        '{"name": "VLLM_API_KEY", "value": "planted"}',
        "{'name':'HF_TOKEN','value':'planted'}",
        "EnvVar{Name:HF_TOKEN,Value:planted,ValueFrom:nil}",
        "- name: VLLM_API_KEY value: planted",
        "vllm serve m \N{EM DASH}api-key planted",
        "vllm serve m -api-key planted",
        "ENV HF_TOKEN planted",
    ],
)
def test_no_login_is_quoted(line):
    said = words(first(raised(f"RuntimeError: the step failed: {line}")))
    assert "the step failed" in said
    assert "planted" not in said


def test_a_script_run_from_a_checkout_hides_nothing():
    script = "/src/vllm/vllm/entrypoints/openai/api_server.py:<module>"
    assert graded(raised(OOM, script, "load_model")) == ["error weights-oom"]


def test_pydantics_wrapper_is_read_through():
    text = raised("pydantic_core._pydantic_core.ValidationError: 1 validation error for VllmConfig")
    text += "  Value error, Unknown quantization method: zebra. [type=value_error]\n"
    assert "quantization (zebra)" in first(text).title


def test_the_last_start_counts():
    weights = start() + raised(OOM, "load_model")
    assert graded(weights + start() + PORT) == ["error port-in-use"]
    assert graded(weights + HEALTHY) == ["info weights-oom"]
    assert explain(weights + HEALTHY).verdict == "healthy"


def test_a_restart_that_has_only_begun_does_not_hide_the_crash():
    assert graded(start() + raised(OOM, "load_model") + start()) == ["error weights-oom"]


def test_an_earlier_servers_paths_and_version_say_nothing_of_a_later_failure():
    served = HEALTHY + logged(UNKNOWN, "ERROR") + ANSWERED
    symbol = "ImportError: /src/vllm/_C.abi3.so: undefined symbol: _ZN3c105ErrorC2Ev"
    assert graded(served + symbol) == ["error torch-abi-mismatch"]
    router = raised("KeyError: 'layers.1.mlp.gate.g_idx'", "load_model")
    assert graded(served + router) == ["error known-vllm-bug"]


def test_containers_are_kept_apart():
    def of(name, text):
        return "".join(f"{name}  | {row}\n" for row in text.splitlines())

    text = of("big-1", start() + raised(OOM, "load_model")) + of("small-1", HEALTHY)
    assert graded(text) == ["error weights-oom"]


def test_a_requested_shutdown_is_no_failure():
    stop = logged("[shutdown] EngineCore: trigger received signal=SIGTERM")
    dead = logged(raised(DEAD), "ERROR")
    assert graded(HEALTHY + stop + dead) == []
    assert graded(HEALTHY + dead + stop) == ["error log-incomplete"]


def test_a_script_that_is_done_takes_its_engine_with_it():
    died = logged(
        "Engine core proc EngineCore_DP0 died unexpectedly, shutting down client.", "ERROR"
    )
    assert graded(start() + "Processed prompts: 100%\n" + died) == []
    assert graded(start() + "Processed prompts: 40%\n" + died) == ["error log-incomplete"]


def test_one_failed_request_is_a_warning_if_the_server_goes_on():
    failure = logged(UNKNOWN, "ERROR")
    assert graded(HEALTHY + failure + ANSWERED) == ["warning unrecognized-error"]
    assert graded(HEALTHY + failure + raised(DEAD) + ANSWERED) == ["error unrecognized-error"]


def test_nothing_that_a_working_server_got_over_is_an_error():
    cut_off = logged("".join(UNKNOWN.splitlines(keepends=True)[:3]), "ERROR")
    assert graded(HEALTHY + cut_off) == ["error log-incomplete"]
    assert graded(HEALTHY + cut_off + ANSWERED) == []
    assert graded(HEALTHY + raised("BrokenPipeError: [Errno 32] Broken pipe") + ANSWERED) == []
    adapter = raised("huggingface_hub.errors.GatedRepoError: 403")
    assert graded(HEALTHY + adapter + ANSWERED) == ["warning model-access"]


def test_an_error_in_a_finalizer_is_not_the_cause():
    ignored = "Exception ignored in: <function Executor.__del__ at 0x7f>\n" + UNKNOWN
    assert graded(ignored + raised(WRAPPER)) == ["error log-incomplete"]


def test_a_prompt_that_quotes_an_error_is_not_one():
    request = logged(f"Received request cmpl-1: prompt: 'why do I get {OOM}', params: x")
    assert graded(HEALTHY + request) == []


def test_a_log_that_ends_in_waiting():
    nccl = start() + logged("vLLM is using nccl==2.27.3")
    waiting = logged("No available shared memory broadcast block found in 60 seconds.")
    assert graded(nccl) == ["info startup-hang"]
    assert graded(nccl + waiting * 9) == ["warning startup-hang"]
    assert graded(nccl + waiting * 9 + CAME_UP) == []


def test_what_the_log_shows_is_not_also_listed_as_not_checked():
    report = explain(raised("RuntimeError: Failed to infer device type"))
    unchecked = [gap.id for gap in report.not_checked]
    assert "driver-too-old" in unchecked
    assert "no-gpu-visible" not in unchecked


def test_text_that_is_no_log_is_not_called_healthy():
    assert explain("Dear all,\nthe lunch is at noon.\n").verdict == "incomplete"
