"""What fix leaves alone."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.repair_harness import fingerprint
from tests.support.running import DOCTOR


def test_a_folder_that_is_no_venv(harness):
    harness.venv.mkdir()
    (harness.venv / "thesis.tex").write_text("years of work")
    assert "--dest" in harness.fix("--vllm=0.8.5", "--yes", expect=2).words
    arguments = ("fix", "--vllm=0.8.5", "--yes")
    assert "exists already" in harness.doctor(*arguments, "--dest=venv", expect=2).words
    harness.venv.rename(harness.folder / ".venv")
    assert "is no venv" in harness.doctor(*arguments, expect=2).words
    assert os.listdir(harness.folder / ".venv") == ["thesis.tex"]


def test_a_venv_that_is_also_a_project(harness):
    harness.wrong_torch()
    (harness.venv / ".git").mkdir()
    assert "a project's folder" in harness.fix("--yes", expect=2).words


def test_a_system_python(harness):
    system = os.path.realpath(sys._base_executable)
    words = harness.doctor("fix", "--python", system, "--target=cu121", "-y", expect=2).words
    is_condas = os.path.isdir(f"{sys.base_prefix}/conda-meta")
    assert ("is a conda environment" if is_condas else "is a system Python") in words
    assert "--target cu121 --dest ~/vllm-env" in words


def test_condas_base_gets_its_commands_and_dest_builds_beside_it(harness):
    harness.wrong_torch("cowsay==1.0")
    harness.into_a_prefix(conda=True)
    prefix = harness.venv
    (prefix / "condabin").mkdir()
    before = fingerprint(prefix)

    words = harness.fix("--yes", expect=2).words
    assert "is conda's base environment" in words
    assert f"fix --python {prefix}/bin/python --system" in words

    harness.fix("--yes", "--dest", "deep/new")
    assert "Nothing to change" in harness.fix("--yes", "--dest", "deep/new").words
    assert fingerprint(prefix) == before
    harness.venv = harness.folder / "deep/new"
    assert harness.loads()
    assert harness.run(harness.venv / "bin/cowsay").stdout == f"{harness.venv}\n"


@pytest.mark.parametrize("mounted", ["venv", "venv/lib"])
def test_a_mount_point(harness, mounted):
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("user namespaces are not allowed")
    harness.wrong_torch()
    script = f'mount --bind {mounted} {mounted} && exec "$0" fix --python venv --yes'
    result = harness.run("unshare", "-rm", "sh", "-c", script, DOCTOR)
    assert result.returncode == 2
    assert f"{harness.folder}/{mounted} is a mount point" in result.stderr


@pytest.mark.parametrize("start", ["exec venv/bin/python", ". venv/bin/activate; exec python"])
def test_a_venv_that_a_process_runs_from(harness, start):
    harness.wrong_torch()
    script = f"{start} -uc 'print(); input()'"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script], cwd=harness.folder, **pipes) as process:
        process.stdout.readline()
        assert f"process {process.pid}" in harness.fix("--yes", expect=2).words
        assert "torch 2.7.0 -> 2.6.0" in harness.fix("--dry-run").words
        process.communicate(b"\n")
    with subprocess.Popen(["cat", "venv/bin/activate", "-"], cwd=harness.folder, **pipes):
        harness.fix("--yes")


def test_a_checkout_in_the_working_directory_is_named_and_nothing_is_rebuilt(harness):
    harness.healthy()
    shutil.copytree(
        harness.site / "vllm", harness.folder / "vllm", ignore=lambda *_: ["_C.abi3.so"]
    )
    words = harness.fix("--yes", expect=1).words
    assert "What fix cannot mend: error: source-shadowing" in words
    assert not harness.store.exists()


def test_a_healthy_venv_needs_no_index(harness):
    harness.healthy()
    dead = {"UV_DEFAULT_INDEX": "http://127.0.0.1:1"}
    assert "Nothing to change" in harness.fix(env=dead).words


@pytest.mark.parametrize(
    "arguments",
    [
        ["--vllm", "1; rm"],
        ["--target=cu121", "--vllm=1"],
        ["--rollback", "--target=auto"],
        ["--dest="],
    ],
)
def test_bad_usage(harness, arguments):
    harness.doctor("fix", "--yes", *arguments, expect=2)
    assert not list(harness.folder.glob("*venv*"))


def test_a_build_on_pythonpath_is_not_replaced_by_a_release(harness):
    harness.healthy()
    shutil.copytree(harness.site / "vllm", harness.folder / "checkout/vllm")
    harness.uv("pip", "uninstall", "--python=venv", "vllm")
    words = harness.fix("--yes", env={"PYTHONPATH": harness.folder / "checkout"}).words
    assert words.startswith("Nothing")


IN_AN_IMAGE = """
mkdir upper merged && mount -t tmpfs none upper && mkdir upper/u upper/w
mount -t overlay -o lowerdir=image,upperdir=upper/u,workdir=upper/w,redirect_dir=off none merged ||
    exit 77
"$0" fix --python merged/venv --yes
echo "status $?" && diff -r --no-dereference image merged
"""


def test_a_venv_in_a_lower_layer_of_an_image(harness):
    harness.venv = harness.folder / "image/venv"
    harness.wrong_torch()
    result = harness.run("unshare", "-rm", "sh", "-c", IN_AN_IMAGE, DOCTOR)
    if "status" not in result.stdout:
        pytest.skip("overlays cannot be mounted here")
    assert "cannot be moved" in result.stderr
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "status 2")
