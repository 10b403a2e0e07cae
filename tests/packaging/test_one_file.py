"""`vllm-doctor portable`, and the file that it writes."""

import glob
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import closing

import pytest
from elftools.elf.elffile import ELFFile

from doctor.portable.one_file import MACHINES, PYTHONS
from tests.support import models
from tests.support.fake_venv import NEW_ABI_SYMBOL, TORCH_SYMBOL
from tests.support.hub import Hub
from tests.support.repair_harness import as_service_user, python_for_the_service
from tests.support.running import DOCTOR, PLAIN, Checked, doctor, run
from tests.support.schemas import valid

JSON = ("--format", "json")
SCRIPT = "TP=4\nvllm serve org/model -tp $TP\n"
COMPOSE = (
    "services:\n  llm:\n    image: vllm/vllm-openai:v0.35.0\n    command: org/m --no-such-flag\n"
)


def pythons_here(*versions):
    """Those that pyenv has."""
    patterns = (os.path.expanduser(f"~/.pyenv/versions/{v}.*/bin/python{v}") for v in versions)
    return [path for pattern in patterns for path in glob.glob(pattern)[:1]]


def test_it_is_small_and_has_extensions_for_each_python_and_processor(pyz):
    assert pyz.stat().st_size < 10_000_000
    archive = zipfile.ZipFile(pyz)
    for machine, elf_name in zip(MACHINES, ("EM_X86_64", "EM_AARCH64"), strict=True):
        for python in PYTHONS:
            suffix = f"cpython-{python.replace('.', '')}-{machine}-linux-gnu.so"
            for module in ("msgspec/_core", "tree_sitter/_binding"):
                data = archive.read(f"{machine}-{python}/{module}.{suffix}")
                assert ELFFile(io.BytesIO(data))["e_machine"] == elf_name


@pytest.mark.parametrize("python", [sys.executable, *pythons_here(*PYTHONS)])
def test_its_commands_answer_as_the_installed_ones_do(pyz, stack, tmp_path, python):
    stack.install_torch("2.7.0", symbols=(NEW_ABI_SYMBOL, TORCH_SYMBOL))
    (scratch := tmp_path / "scratch").mkdir()
    (tmp_path / "serve.sh").write_text(SCRIPT)
    (tmp_path / "compose.yaml").write_text(COMPOSE)
    log = "ImportError: libcudart.so.13: cannot open shared object file: No such file\n"
    (tmp_path / "vllm.log").write_text(log, encoding="utf-16")
    how = {"env": {"TMPDIR": scratch, "HF_HUB_OFFLINE": "1"}, "cwd": tmp_path}
    for arguments in (
        ["check", *JSON, "--python", stack.root],
        ["explain", *JSON, "vllm.log"],
        ["preflight", *JSON, "--gpu=2xH100", "--driver=595", "serve.sh", "compose.yaml"],
    ):
        portable = Checked(run([python, pyz, *arguments], **how))
        assert portable.status == 1
        assert portable.findings == Checked(doctor(*arguments, **how)).findings
    snapshot = run([python, pyz, "snapshot", "--python", stack.root], **how).stdout
    assert valid("snapshot", snapshot)["torch"]["value"]["version"].startswith("2.7.0")
    assert not list(scratch.iterdir())


def test_it_examines_the_python_that_runs_it_and_imports_none_of_its_packages(pyz, stack):
    for name in ("msgspec", "packaging", "doctor", "yaml", "zipfile"):
        stack.write(f"{name}.py", "raise SystemExit('imported')")
    report = Checked(run([stack.python, pyz, *JSON], env={"PYTHONPATH": ""}))
    assert report.json["subject"]["python"] == str(stack.python)
    assert report.json["subject"]["vllm"] == "0.8.5"


def test_it_draws_in_colour_and_examines_a_process(pyz, stack):
    with subprocess.Popen([stack.python, "-c", "input()"], stdin=subprocess.PIPE, env=PLAIN) as it:
        result = run([sys.executable, pyz, "--pid", str(it.pid)], env={"FORCE_COLOR": "1"})
        it.communicate(b"\n")
    assert "\x1b[" in result.stdout
    assert f"process {it.pid}" in result.stdout


def test_it_reads_a_model_from_a_hub(pyz, stack):
    with closing(Hub()) as hub:
        hub.models["org/model"] = {"config.json": json.dumps(models.LLAMA_3_8B).encode()}
        command = [sys.executable, pyz, "preflight", *JSON, "--python", stack.root, "--"]
        result = run([*command, "vllm", "serve", "org/model"], env={"HF_ENDPOINT": hub.url})
    assert json.loads(result.stdout)["launch"]["model"]["architecture"] == "LlamaForCausalLM"


def test_it_needs_no_root_home_or_network(pyz):
    python = python_for_the_service("{}.{}".format(*sys.version_info))
    with pyz.open("rb") as file:
        # The user may not enter pytest's folder.
        script = 'cat >/tmp/it.pyz; exec "$@" /tmp/it.pyz --format json'
        isolated = ["unshare", "--net", "--mount", "sh", "-ec"]
        command = [*isolated, f"mount -t tmpfs none /tmp; {script}", "sh", *as_service_user(python)]
        result = subprocess.run(
            command, stdin=file, env=PLAIN, cwd="/", capture_output=True, text=True
        )
    assert Checked(result).roots[0] == "vllm-missing"


def test_exec_leaves_nothing_and_keeps_the_process(pyz, stack, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    program = stack.root / "bin/vllm"
    program.write_text(f"#!{stack.python}\nimport os; print('left:', os.listdir({str(scratch)!r}))")
    program.chmod(0o755)
    ignored = "--ignore=model-access,shm-too-small,jit-toolchain-missing"
    command = [sys.executable, pyz, "preflight", ignored, "--exec", "--", program, "serve", "a/b"]
    assert "left: []" in run(command, env={"TMPDIR": scratch, "HF_HUB_OFFLINE": "1"}).stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_nothing(pyz, tmp_path, number):
    command, env = [sys.executable, pyz, "explain"], {**PLAIN, "TMPDIR": tmp_path}

    def as_in_the_foreground():
        signal.signal(number, signal.SIG_DFL)

    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, preexec_fn=as_in_the_foreground
    ) as process:
        while not list(tmp_path.glob("*/any/doctor/collect/logs/__pycache__/source*")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        assert process.wait() in (-number, 128 + number)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("python", pythons_here("3.6", "3.9"))
def test_an_old_python_is_told_what_to_do(pyz, python):
    result = run([python, pyz])
    assert result.returncode == 2
    assert "runs on CPython 3.10 to" in result.stderr


def test_a_command_that_needs_uv_says_so(pyz):
    result = run([sys.executable, pyz, "fix"])
    assert (result.returncode, "install the doctor" in result.stderr) == (2, True)


def test_the_file_copies_itself_and_keeps_a_strangers(pyz, tmp_path):
    (copy := tmp_path / "copy.pyz").write_text("mine")
    for _ in range(2):
        assert run([sys.executable, pyz, "portable", "-o", copy]).returncode == 0
    assert copy.read_bytes() == pyz.read_bytes()
    assert os.access(copy, os.X_OK)
    assert [path.read_text() for path in tmp_path.glob("*.bak")] == ["mine"]


def test_a_damaged_cache_is_not_used_and_no_index_is_named_as_the_cause(pyz, cache, tmp_path):
    shutil.copytree(cache / "vllm-doctor", tmp_path / "vllm-doctor")
    env = {"XDG_CACHE_HOME": tmp_path, "UV_OFFLINE": "1", "PIP_CONFIG_FILE": os.devnull}
    command = [DOCTOR, "portable", "-o", tmp_path / "it.pyz"]
    assert run(command, env=env).returncode == 0
    next(tmp_path.glob("vllm-doctor/*")).write_bytes(b"cut short")
    result = run(command, env=env)
    assert result.returncode == 2
    assert "on a machine that has one" in " ".join(result.stderr.split())
