"""A rehearsal's process, on a miniature server. `tests/real` has real vLLM rehearse."""

import uuid

import pytest

from tests.support import models, running
from tests.support.tiny_server import server_files


@pytest.fixture
def rehearsed(stack, tmp_path):
    """Runs `check --deep`, and sees that it leaves no process and no file."""

    def run(*arguments, rig="h100-busy", **code):
        for path, text in server_files(**code).items():
            stack.write(path, text)
        scratch, mark = tmp_path / "scratch", uuid.uuid4().hex
        scratch.mkdir()
        env = {"TMPDIR": scratch, "MARK": mark, "HOME": scratch, "XDG_CACHE_HOME": scratch}
        ignored = ("--ignore", "gpu-busy,no-gpu-visible")
        report = stack.check("--deep", *ignored, *arguments, rig=rig, env=env)
        assert running.still_running(mark) == []
        assert list(scratch.iterdir()) == []
        return report

    return run


def last_stage(report):
    stage = report.json["rehearsal"]["stages"][-1]
    return stage["step"], stage["outcome"]


def test_an_error_gets_its_stage(rehearsed):
    report = rehearsed(configuration="raise ValueError('no good')")
    assert report.graded == ["error unrecognized-error"]
    assert "In a rehearsal, making the configuration fails" in report.words
    assert "ValueError: no good" in report.words
    assert "arg_utils.py:5" in report.words


def test_an_error_that_explain_knows_gets_its_cause(rehearsed):
    said = "'aimv2' is already used by a Transformers config, pick another name."
    report = rehearsed(imports=f"raise ValueError({said!r})")
    assert report.graded == ["error transformers-too-new"]
    assert last_stage(report) == ("imports", "raised")


def test_a_hang_ends_at_the_deadline_with_its_children_and_files(rehearsed):
    code = "tempfile.mkdtemp(); subprocess.Popen(['sleep', '600']); time.sleep(600)"
    report = rehearsed("--timeout", "3", configuration=code)
    assert report.graded == ["error startup-hang"]
    assert "making the configuration hangs" in report.words
    assert "arg_utils.py:5" in report.words


def test_a_crash_is_named(rehearsed):
    report = rehearsed(configuration="ctypes.string_at(0)")
    assert last_stage(report) == ("configuration", "crashed")
    assert "Segmentation fault" in report.words


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("socket.create_server(('127.0.0.1', 0))", "Operation not supported"),
        ("socket.create_connection(('127.0.0.1', 9))", "Operation not supported"),
        ("ctypes.CDLL('libcuda.so.1').cuLaunchKernel", "needs a real driver"),
        ("raise MemoryError", "ran out of memory"),
        ("os.kill(os.getpid(), 9)", "was killed"),
    ],
)
def test_a_failure_that_the_rehearsal_may_have_caused_is_not_checked(rehearsed, code, reason):
    report = rehearsed(configuration=code)
    assert (report.verdict, report.findings) == ("incomplete", [])
    assert last_stage(report) == ("configuration", "skipped")
    reasons = " ".join(gap["reason"] for gap in report.json["not_checked"])
    assert "did not get through making the configuration" in reasons
    assert reason in reasons


@pytest.mark.parametrize(("rig", "verdict"), [("h100-busy", "errors"), (None, "incomplete")])
def test_an_assumed_gpu_is_not_held_against_the_launch(rehearsed, rig, verdict):
    report = rehearsed(rig=rig, configuration="raise ValueError('Minimum capability: 100')")
    assert report.verdict == verdict
    assert report.json["rehearsal"]["gpu_assumed"] is (rig is None)


def test_no_library_and_no_child_process_reaches_a_gpu(rehearsed):
    code = (
        "raise ValueError(ctypes.CDLL('libcuda.so.1').cuInit(0), "
        "[line.split()[5] for line in open('/proc/self/maps') if 'libcuda.so' in line][-1], "
        "subprocess.check_output(['printenv', 'CUDA_VISIBLE_DEVICES']))"
    )
    detail = rehearsed(configuration=code).json["rehearsal"]["stages"][-1]["detail"]
    assert r"ValueError: (100, '/memfd:libcuda.so.1', b'\n')" in detail


def test_a_vllm_without_a_server_is_not_rehearsed(stack):
    report = stack.check("--deep", "--ignore", "gpu-busy", rig="h100-busy")
    assert (report.verdict, report.json.get("rehearsal")) == ("healthy", None)
    assert any("no server that can be" in gap["reason"] for gap in report.json["not_checked"])


@pytest.fixture
def from_a_snapshot(stack, tmp_path):
    saved = tmp_path / "node.json"
    saved.write_text(running.doctor("snapshot", "--python", stack.root, rig="t4").stdout)
    models.saved(tmp_path / "it", models.QWEN3_06B)

    def run(*flags):
        for path, text in server_files(configuration="raise ValueError(arguments)").items():
            stack.write(path, text)
        options = ["--deep", "--from", saved, "--python", stack.root, "--format=json"]
        launch = ["vllm", "serve", "./it", *flags]
        return running.doctor("preflight", *options, "--", *launch, rig=None, cwd=tmp_path)

    return run


def test_a_snapshots_gpu_is_played_and_no_secret_is_shown(from_a_snapshot):
    result = from_a_snapshot("--api-key", "open-sesame")
    report = running.Checked(result)
    assert report.json["rehearsal"]["gpu"] == "Tesla T4"
    assert last_stage(report) == ("configuration", "raised")
    assert "api_key" in result.stdout
    assert "open-sesame" not in result.stdout + result.stderr


def test_another_release_does_not_rehearse_for_a_snapshots(stack, from_a_snapshot):
    stack.install_vllm("0.9.2")
    report = running.Checked(from_a_snapshot())
    assert report.json.get("rehearsal") is None
    assert any("here has vLLM 0.9.2" in gap["reason"] for gap in report.json["not_checked"])
