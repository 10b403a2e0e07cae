"""`--ssh` against a real sshd on loopback, and `--pod` against a stand-in for kubectl."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from tests.support.fake_venv import NEW_ABI_SYMBOL, TORCH_SYMBOL, FakeVenv
from tests.support.running import check, doctor
from tests.support.schemas import valid

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin")
KUBECTL = """#!/bin/sh
echo "$@" >"$0.arguments"
echo 'Defaulted container "vllm" out of: vllm, proxy' >&2
while [ "$1" != -- ]; do shift; done
shift
exec env -i PATH="$POD_PATH" KUBERNETES_SERVICE_HOST=10.0.0.1 "$@"
"""


@pytest.fixture
def tools(pyz, cache, tmp_path):
    """A folder that comes first on PATH, and the variables to run the doctor with."""
    (folder := tmp_path / "tools").mkdir()
    return folder, {"PATH": f"{folder}:/usr/bin:/bin", "XDG_CACHE_HOME": cache}


def write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def host(tools, tmp_path):
    """The variables with which `ssh gpu7` reaches this machine. Its TMPDIR is `scratch`."""
    if not SSHD:
        pytest.skip("there is no sshd")
    if not os.geteuid():
        os.makedirs("/run/sshd", exist_ok=True)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", tmp_path / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "scratch").mkdir()
    (tmp_path / "banner").write_text("Authorised users only {\n")
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\nBanner {tmp_path}/banner\n"
        f"SetEnv TMPDIR={tmp_path}/scratch\n"
    )
    (tmp_path / "ssh_config").write_text(
        f"Host *\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nBatchMode yes\n"
        f"IdentityFile {tmp_path}/user\nIdentitiesOnly yes\nStrictHostKeyChecking no\n"
        "UserKnownHostsFile /dev/null\nRequestTTY force\n"
    )
    folder, env = tools
    write_program(folder / "ssh", f'#!/bin/sh\nexec /usr/bin/ssh -F {tmp_path}/ssh_config "$@"\n')
    with subprocess.Popen([SSHD, "-De", "-f", tmp_path / "sshd_config"]) as server:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.02)
        yield env
        server.terminate()


def test_ssh_finds_the_fault_there_and_leaves_nothing(host, stack, tmp_path):
    stack.install_torch("2.7.0", symbols=(NEW_ABI_SYMBOL, TORCH_SYMBOL))
    odd = tmp_path / """it's a "$venv" `id` \\n %s é"""
    odd.symlink_to(stack.root)
    report = check("--ssh=gpu7", "--python", odd, env=host)
    assert report.roots[0] == "torch-abi-mismatch"
    assert report.json["subject"]["remote"] == "host gpu7"
    assert "Run this on host gpu7" in report.first["remedy"]["summary"]
    # The simulated GPUs are this side's.
    assert report.json["machine"]["gpus"] == []
    assert not list((tmp_path / "scratch").iterdir())


def test_a_snapshot_over_ssh_does_not_name_the_host(host, stack, tmp_path):
    saved = tmp_path / "saved.json"
    doctor("snapshot", "--ssh=gpu7", "--python", stack.root, "-o", saved, env=host)
    assert valid("snapshot", saved.read_text())["remote"]["kind"] == "ssh"
    assert "gpu7" not in saved.read_text()
    assert check("--from", saved, "--expect-gpus=0").verdict == "healthy"


def test_what_goes_wrong_there_is_one_line(host, tmp_path):
    result = doctor("snapshot", "--ssh=gpu7", "--python=/nowhere", env=host)
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith("vllm-doctor: cannot examine host gpu7: /nowh")
    (tmp_path / "user.pub").write_text("")
    result = doctor("check", "--ssh=gpu7", env=host)
    assert (result.returncode, "Permission denied" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        (["--pod=llm-0"], "exec -i llm-0"),
        (["--pod=pod/llm-0"], "exec -i llm-0"),
        (["--pod=prod/llm-0", "--container=vllm"], "exec -i -n prod -c vllm llm-0"),
    ],
)
def test_a_pod_is_judged_as_a_container(tools, stack, flags, arguments):
    folder, env = tools
    stack.install_torch("2.7.0", symbols=(NEW_ABI_SYMBOL, TORCH_SYMBOL))
    write_program(folder / "kubectl", KUBECTL)
    write_program(stack.root / "bin/vllm", f"#!{stack.python}\n")
    report = check(*flags, env={**env, "POD_PATH": f"{stack.root}/bin:/usr/bin:/bin"})
    assert (folder / "kubectl.arguments").read_text().startswith(f"{arguments} -- sh -c")
    assert report.roots[0] == "torch-abi-mismatch"
    assert "Dockerfile" in report.first["remedy"]["summary"]
    assert "vllm-doctor fix" not in json.dumps(report.findings)


def test_the_one_file_takes_itself_there(tools, pyz, stack):
    folder, env = tools
    write_program(folder / "kubectl", KUBECTL)
    command = [sys.executable, pyz, "snapshot", "--pod=llm-0", "--python", stack.root]
    env = {"PATH": env["PATH"], "POD_PATH": "/usr/bin:/bin"}
    snapshot = valid("snapshot", subprocess.check_output(command, env=env, text=True))
    assert snapshot["host"]["value"]["container"] == "Kubernetes"


@pytest.mark.parametrize(("count", "found"), [(1, True), (2, False)])
def test_an_environment_that_is_not_active_is_taken_if_it_is_the_only_one(
    tools, tmp_path, count, found
):
    folder, env = tools
    for number in range(count):
        FakeVenv(tmp_path / "home", f"env{number}").install_stack()
    write_program(folder / "kubectl", KUBECTL.replace("env -i", f"env -i HOME={tmp_path}/home/"))
    report = check("--pod=llm-0", env={**env, "POD_PATH": "/usr/bin:/bin"})
    assert (report.json["subject"]["vllm"] == "0.8.5") == found
