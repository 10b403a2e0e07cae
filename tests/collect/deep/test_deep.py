"""`--deep` on a miniature stack. `tests/real` runs the operator and GPU steps on real torch."""

import uuid

import pytest

from doctor.engine.diagnose import diagnose
from doctor.snapshot.trials import Trial
from tests.support import running
from tests.support.fake_venv import NEW_ABI_SYMBOL
from tests.support.snapshots import first, found, gpus, machine

CRASH = "__attribute__((constructor)) static void f(void) { *(volatile int *)0 = 0; }"
# Just enough of torch to get to the kernel step, which then fails on the first GPU only.
CUDA = """
class cuda:
    def init():
        print("devices", os.environ["CUDA_VISIBLE_DEVICES"], file=open(os.environ["LOG"], "a"))
    def set_device(device):
        raise RuntimeError("CUDA error: broken " + device)
class ops:
    class _C:
        silu_and_mul = None
"""


def deep(stack, *arguments, rig="h100-busy", **how):
    """By default on a GPU that is in use, so that none is touched."""
    return stack.check("--deep", "--ignore", "gpu-busy", *arguments, rig=rig, **how)


def outcomes(report):
    return {step["step"]: step["outcome"] for step in report.json["deep"]}


def test_a_healthy_stack_passes_and_a_busy_gpu_is_left_alone(stack):
    before = sorted(stack.root.rglob("*"))
    report = deep(stack)
    assert (report.status, report.findings) == (0, [])
    assert outcomes(report)["loading _C.abi3.so"] == "passed"
    assert "deep: importing torch ... passed" in report.stderr
    assert "GPU 0 is in use" in report.not_checked["unrecognized-error"]
    assert sorted(stack.root.rglob("*")) == before
    assert "deep" not in stack.check().json


def test_a_crash_is_a_finding_and_the_other_steps_go_on(stack):
    stack.write("transformers/__init__.py", "import os\nprint('last words')\nos.abort()\n")
    report = deep(stack)
    assert report.graded == ["error unrecognized-error"]
    for words in ("Importing transformers crashes", "Aborted", "last words", "__init__.py:3"):
        assert words in report.words
    assert outcomes(report)["loading _C.abi3.so"] == "passed"


def test_only_the_main_extension_is_an_error(stack):
    stack.extension("vllm/_moe_C.abi3.so", source=CRASH)
    assert deep(stack).graded == ["warning unrecognized-error"]
    stack.install_vllm(source=CRASH)
    assert stack.check().findings == []
    assert deep(stack).graded == ["error unrecognized-error"]


def test_a_hang_is_a_finding_and_leaves_no_process(stack):
    code = "import os, time\nprint('waiting', flush=True)\nos.fork()\ntime.sleep(300)\n"
    stack.write("vllm/__init__.py", code)
    mark = str(uuid.uuid4())
    report = deep(stack, "--timeout", "4", env={"MARK": mark})
    assert report.graded == ["error startup-hang"]
    assert "vllm/__init__.py:4" in report.words
    assert "Last output: waiting" in report.words
    assert not running.still_running(mark)


def test_the_innermost_error_is_shown_without_secrets(stack):
    code = "import os\nraise ImportError('lazy') from KeyError(os.environ['HF_TOKEN'])\n"
    stack.write("vllm/__init__.py", code)
    env = {"HF_TOKEN": "hunter2hunter2"}
    assert "KeyError: '<removed>'" in deep(stack, env=env).words
    saved = running.doctor("snapshot", "--deep", "--python", stack.root, rig="h100-busy", env=env)
    assert "hunter2" not in saved.stdout
    assert running.check("--from", "-", stdin=saved.stdout).roots[0] == "unrecognized-error"


def test_what_the_files_foretold_is_reported_once(stack):
    stack.install_vllm(calls=[NEW_ABI_SYMBOL])
    stack.write("vllm/__init__.py", "import vllm._C\n")
    report = deep(stack)
    assert report.roots == stack.check().roots == ["torch-abi-mismatch"]
    assert outcomes(report)["loading _C.abi3.so"] == "raised"


def test_what_really_loads_is_no_fault(stack):
    helper = stack.extension(
        "helper.so", source=f'int f(void) __asm__("{NEW_ABI_SYMBOL}"); int f(void) {{ return 0; }}'
    )
    stack.install_vllm(calls=[NEW_ABI_SYMBOL])
    stack.write(
        "transformers/__init__.py", f"import ctypes; ctypes.CDLL('{helper}', ctypes.RTLD_GLOBAL)"
    )
    assert stack.check().roots == ["torch-abi-mismatch"]
    assert deep(stack).findings == []


def test_a_missing_vllm_is_said_once(venv):
    assert [finding["id"] for finding in deep(venv).findings] == ["vllm-missing"]


def test_idle_gpus_are_named_by_uuid_and_a_failure_gets_a_fresh_process(stack, rig, tmp_path):
    torch = stack.site / "torch/__init__.py"
    torch.write_text(torch.read_text() + CUDA)
    idle = "gpu 2x sm 9.0 total 80000 used 1 H100"
    simulated = rig("links nvlink", idle, gpus="1x sm 9.0 total 80000 used 2000 H100")
    report = deep(stack, rig=simulated, env={"LOG": tmp_path / "log"})
    starts = (tmp_path / "log").read_text().splitlines()
    uuids = ",".join(f"GPU-abc0000{n}-0000-4000-8000-000000000000" for n in (1, 2))
    assert starts == [f"devices {uuids}"] * 3
    steps = {step["step"]: step["detail"] for step in report.json["deep"]}
    assert steps["a vLLM kernel on GPU 0"] == ["GPU 0 is in use"]
    assert steps["a vLLM kernel on GPU 2"][0] == "RuntimeError: CUDA error: broken cuda:1"
    assert "nccl-network" in report.roots


@pytest.mark.parametrize("outcome", ["wrong", "hung"])
def test_broken_peer_copies_explain_a_failed_all_reduce(outcome):
    trials = tuple(Trial(kind, "", (0, 1), outcome, ("bad",)) for kind in ("peer", "all-reduce"))
    facts = {"gpus": gpus((8, 6), (8, 6)), "trials": trials}
    assert found(machine(**facts)) == ["error p2p-broken", "nccl-network < p2p-broken"]
    assert first(machine(**facts)).remedy.flags == ("--disable-custom-all-reduce",)
    assert diagnose(machine(expect=1, **facts)).verdict == "warnings"
