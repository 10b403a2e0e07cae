"""`--pid`, `--env-file` and `--cwd`."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doctor.collect.runtime.env_file import MAX_BYTES, parse_variables
from tests.support import running
from tests.support.running import check, doctor

WAIT = "import sys; print(flush=True); sys.stdin.read()"
# As setproctitle does: the title runs on from the arguments into the variables.
RETITLE = """
import ctypes, os, sys
if os.fork():
    sys.stdin.read()
    sys.exit()
fields = open("/proc/self/stat").read().rpartition(")")[2].split()
start, end = int(fields[45]), int(fields[int(sys.argv[1])])
ctypes.memset(start, 0, end - start)
ctypes.memmove(start, b"VLLM::EngineCore", 16)
print(os.getpid(), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def service():
    started = []

    def start(*command, env=None, cwd="/", **how):
        variables = {name: str(value) for name, value in {**running.PLAIN, **(env or {})}.items()}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(command, env=variables, cwd=cwd, **pipes, **how))
        return started[-1].stdout.readline().decode().strip() or str(started[-1].pid)

    yield start
    for process in started:
        process.communicate()


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "checkout/vllm").mkdir(parents=True)
    (tmp_path / "checkout/vllm/__init__.py").write_text("pass\n")
    return tmp_path / "checkout"


def test_a_harmful_directory_is_seen_only_through_the_process(stack, service, checkout):
    pid = service(stack.python, "-c", WAIT, cwd=checkout)
    assert stack.check().findings == []
    report = check("--pid", pid)
    assert report.roots == ["source-shadowing"]
    subject = report.json["subject"]
    assert (subject["python"], subject["pid"]) == (str(stack.python), int(pid))
    assert stack.check("--cwd", checkout).roots == ["source-shadowing"]
    assert check("--pid", pid, "--cwd", "/").findings == []


def test_a_harmful_variable_is_seen_only_through_the_process(stack, service):
    harmful = {"CUDA_VISIBLE_DEVICES": "7"}
    assert check("--pid", service(stack.python, "-c", WAIT, env=harmful)).roots == [
        "no-gpu-visible"
    ]
    assert check("--pid", service(stack.python, "-c", WAIT), env=harmful).findings == []


def test_the_venv_of_a_bare_python_is_found_on_its_path(stack, service):
    pid = service("python", "-c", WAIT, env={"PATH": stack.root / "bin"})
    assert check("--pid", pid).json["subject"]["python"] == str(stack.python)


def test_a_shell_lends_its_active_venv(stack, service):
    pid = service("sh", "-c", "echo; read x", env={"VIRTUAL_ENV": stack.root})
    assert check("--pid", pid).json["subject"]["chosen_because"] == "the active venv"


@pytest.mark.parametrize("end", ["46", "48"], ids=["arguments only", "variables too"])
def test_a_worker_with_a_title_is_read_through_its_parent(stack, service, end):
    pid = service(stack.python, "-c", RETITLE, end, env={"CUDA_VISIBLE_DEVICES": "7"})
    assert Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"VLLM::")
    assert check("--pid", pid).roots == ["no-gpu-visible"]


def test_the_process_is_not_blamed_for_the_gpu_that_it_holds(stack, service, rig):
    pid = service(stack.python, "-c", WAIT)
    busy = rig(f"holder {pid}", gpus="1x sm 9.0 total 80000 used 72000 NVIDIA H100")
    assert stack.check(rig=busy).roots == ["gpu-busy"]
    assert check("--pid", pid, rig=busy).findings == []


def test_no_secret_of_the_process_is_kept(stack, service):
    env = {"HF_TOKEN": "hunter2-a", "VLLM_API_KEY": "hunter2-b", "DATABASE": "hunter2-c"}
    pid = service(stack.python, "-c", WAIT, "--api-key", "hunter2-d", env=env)
    saved = doctor("snapshot", "--pid", pid).stdout
    assert "VLLM_API_KEY" in saved
    assert "hunter2" not in saved


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start another user's process")
def test_another_users_programs_are_run_as_that_user(service):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        python = Path(folder, "python3")
        python.write_text(f"#!/bin/sh\nid -u > {folder}/ran-as\n")
        python.chmod(0o755)
        env = {"PATH": f"{folder}:/usr/bin:/bin"}
        try:
            pid = service("/bin/sh", "-c", "echo; read x", env=env, user=65534, group=65534)
        except OSError:
            pytest.skip("this root has no other users")
        result = doctor("--pid", pid)
        if "may not be read" in result.stderr:
            pytest.skip("this root may not read other users' processes")
        assert Path(folder, "ran-as").read_text() == "65534\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--pid", "4194304"], "there is no process 4194304"),
        (["--pid", "x"], "not a whole number"),
        (["--expect-gpus", "-1"], "not a whole number"),
        (["--cwd", "/nonexistent"], "is not a directory"),
        (["--env-file", "/nonexistent"], "cannot read /nonexistent: No such file"),
        (["--env-file", "/dev/zero"], "larger than the 1 MiB limit"),
        (["--from", "x", "--pid", "1"], "--pid cannot be used with --from"),
        (["--from", "x", "--deep"], "--deep cannot be used with --from"),
    ],
)
def test_refusals(arguments, words):
    result = doctor(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_file_replaces_the_shells_settings(stack, tmp_path):
    (file := tmp_path / "vllm.env").write_text("CUDA_VISIBLE_DEVICES=7\n")
    assert stack.check("--env-file", file).roots == ["no-gpu-visible"]
    file.write_text("# nothing\n")
    assert stack.check("--env-file", file, env={"CUDA_VISIBLE_DEVICES": "7"}).findings == []


def test_a_file_with_accents_in_an_ascii_locale(stack):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert stack.check("--env-file", "-", stdin="NOTE=café\n", env=ascii_only).verdict == "healthy"


@pytest.mark.parametrize(
    "data",
    [
        b"A=1\nB=two words\n",
        b'# note\n; note\n\nexport A=1  # note\nB = "two words"',
        b"#!/bin/sh\nset -eu\nA=1\nexport A\nPASSED_ON\nB='two words'\n",
        b'declare -x A="1"\ndeclare -x B="two words"\ndeclare -x OLDPWD\n',
        b"A=1\nBASH_FUNC_ml%%=() {  eval x;\n local A=2\n}\nB=two words\n",
        b"```sh\r\nA=1\r\nB=two \\\r\nwords\r\n```\r\n",
        b"A=1\0B=two words\0",
        b"export A=1 B='two words'\n",
        b'[Service]\nExecStart=/bin/vllm serve\nEnvironment=A=1 "B=two words"\n',
        "A=1\r\nB=two words\r\n".encode("utf-16"),
        "A=1\nB=two words\n".encode("utf-8-sig"),
    ],
)
def test_files_as_people_save_them(data):
    assert parse_variables(data, {}) == {"A": "1", "B": "two words"}


def test_references_are_filled_in_and_commands_are_not_run():
    data = b"A=/a:$P\nB=\"${A}:${NONE:-x}\"\nC='$A'\nD=$(id)\nE=$ORIGIN/lib\nF=~/f\nG=/g${P:+:$P}"
    assert parse_variables(data, {"P": "/p", "HOME": "/h"}) == {
        "A": "/a:/p", "B": "/a:/p:x", "C": "$A", "E": "$ORIGIN/lib", "F": "/h/f",
        "G": "/g:/p",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"A=1\n\nvllm serve --api-key hunter2\n", "line 3 is not NAME=value$"),
        (b'A="open\n', "line 1"),
        (b"export VLLM_PORT=$(cat port)", "VLLM_PORT is set by a command"),
        (b"[Service]\nEnvironmentFile=/etc/x", "has an EnvironmentFile"),
        (b"\x7fELF\x02\x01\x01\0\0\0\0", "not a text file"),
        (b"A=" + b"x" * (MAX_BYTES // 4) + b"\nA=$A$A$A$A$A$A", "past the limit"),
    ],
    ids=range(6),
)
def test_bad_files(data, words):
    with pytest.raises(ValueError, match=words):
        parse_variables(data, {})


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126)))
def test_a_value_that_a_shell_quoted_comes_back(value):
    assert parse_variables(f"export A={shlex.quote(value)}\n".encode(), {}) == {"A": value}
