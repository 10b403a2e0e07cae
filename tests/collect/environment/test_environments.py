"""Choosing an environment, and environments that are damaged."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.fake_venv import FakeVenv
from tests.support.native import library
from tests.support.running import check, doctor


def test_the_order_of_the_defaults(tmp_path):
    active, conda, local, owner = (FakeVenv(tmp_path, n) for n in ("a", "c", ".venv", "o p"))
    script = tmp_path / "bin/vllm"
    owner.write(script, f"#!/bin/sh\n'''exec' '{owner.python}' \"$0\" \"$@\"\n' '''\n").chmod(0o755)
    (tmp_path / "bin/python3").symlink_to(sys._base_executable)
    env = {"VIRTUAL_ENV": active.root, "CONDA_PREFIX": conda.root}
    env["PATH"] = f"{script.parent}:/usr/bin:/bin"

    def chosen():
        subject = check(env=env, cwd=tmp_path).json["subject"]
        return subject["python"], subject["chosen_because"]

    assert chosen() == (str(active.python), "the active venv")
    del env["VIRTUAL_ENV"]
    assert chosen() == (str(conda.python), "the active conda environment")
    del env["CONDA_PREFIX"]
    assert chosen() == (str(local.python), "./.venv")
    shutil.rmtree(local.root)
    assert chosen() == (str(owner.python), "runs the vllm on PATH")
    script.write_text(f"#!{active.python}\n")
    assert chosen() == (str(active.python), "runs the vllm on PATH")
    script.unlink()
    assert chosen() == (f"{tmp_path}/bin/python3", "python3 on PATH")


@pytest.mark.parametrize("spelling", ["venv", "venv/", "venv/bin", "./venv/bin/python", "~/venv"])
def test_ways_to_name_an_environment(venv, spelling):
    report = check("--python", spelling, cwd=venv.folder, env={"HOME": venv.folder})
    assert report.json["subject"]["python"] == str(venv.python)


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/no/such/folder", "does not exist"),
        ("/etc", "is not a Python environment"),
        ("/bin/ls", "is not a Python interpreter"),
        ("", "empty path"),
    ],
)
def test_a_path_that_is_no_environment(path, words):
    report = check("--python", path, rig="4xa10")
    assert (report.status, report.verdict) == (2, "incomplete")
    assert words in report.stderr
    assert report.stderr.count("\n") == 1
    assert report.roots == ["pcie-custom-allreduce"]


def test_a_dead_interpreter_link(venv):
    venv.python.unlink()
    venv.python.symlink_to("/opt/gone/python3.9")
    report = venv.check(rig="4xa10")
    assert (report.status, report.roots) == (1, ["broken-install", "pcie-custom-allreduce"])
    assert "/opt/gone/python3.9, which is gone" in report.words


@pytest.mark.parametrize(
    ("script", "verdict", "words"),
    [
        ("sleep 60", "incomplete", "did not answer within 1 s"),
        ("echo hello", "incomplete", "does not answer like a Python"),
        ("echo \"{'too_old': True}\"", "incomplete", "older than Python 3.8"),
        ("yes", "incomplete", "did not answer"),
        ("kill -SEGV $$", "errors", "crashed"),
    ],
)
def test_an_interpreter_that_misbehaves(venv, script, verdict, words):
    venv.python.unlink()
    venv.write(venv.python, f"#!/bin/sh\n{script}\n").chmod(0o755)
    report = venv.check("--timeout", "1")
    assert report.verdict == verdict
    assert words in report.not_checked["vllm-missing"]


def test_an_empty_venv_and_packages_stranded_by_a_python_upgrade(venv):
    stranded = venv.write(venv.root / "lib/python3.7/site-packages/vllm/__init__.py")
    report = venv.check()
    assert report.roots == ["vllm-missing"]
    assert str(stranded.parent) in report.words


@pytest.mark.parametrize("damage", ["missing", "empty", "binary", "folder"])
def test_unreadable_metadata(stack, damage):
    metadata = stack.site / "transformers-4.51.3.dist-info/METADATA"
    metadata.unlink()
    if damage == "folder":
        metadata.mkdir()
    elif damage != "missing":
        metadata.write_bytes(b"\xff\x00\xfe" * 99 if damage == "binary" else b"")
    report = stack.check(rig="4xa10")
    assert report.roots == ["broken-install", "pcie-custom-allreduce"]
    assert "The metadata of transformers cannot be read" in report.words


def test_unreadable_vllm_metadata_is_not_a_pass(stack):
    (stack.site / "vllm-0.8.5.dist-info/METADATA").write_text("")
    report = stack.check()
    assert report.roots == ["broken-install"]
    assert {"requirement-conflict", "transformers-too-old"} <= report.not_checked.keys()


def test_damage_to_packages_that_vllm_does_not_need_is_not_reported(stack):
    (stack.package("unrelated", "1.0") / "METADATA").write_text("")
    stack.package("other", "1.0", requires=["absent>=3", "not a requirement!"])
    stack.package("other", "2.0")
    shutil.rmtree(stack.site / "other")
    assert stack.check().findings == []


def test_metadata_with_windows_line_ends_and_a_readme(stack):
    path = stack.site / "vllm-0.8.5.dist-info/METADATA"
    text = (
        path.read_text() + "Requires-Dist: fastapi\n >=0.1\n\nRequires-Dist: only-in-the-readme\n"
    )
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert stack.check().first["evidence"] == ["vllm 0.8.5 requires fastapi>=0.1"]


def test_requirements_of_an_egg(stack):
    stack.forget("transformers")
    stack.write("transformers.egg-info/PKG-INFO", "Name: transformers\nVersion: 4.51.3\n")
    stack.write("transformers.egg-info/requires.txt", "tokenizers\n\n[dev]\npytest\n")
    assert stack.check().first["title"] == "Required but not installed: tokenizers"


@pytest.mark.parametrize(
    ("path", "severity"),
    [("transformers/__init__.py", "error"), ("vllm/platforms/cuda.py", "warning")],
)
def test_lost_files(stack, path, severity):
    (stack.site / path).unlink()
    report = stack.check()
    assert (report.roots, report.first["severity"]) == (["broken-install"], severity)
    assert path in report.words


def test_a_truncated_module_of_a_dependency_but_not_a_stripped_one(stack):
    stack.install_vllm(requires=["numpy"])
    modules = [library(stack.site / f"numpy/m{n}.so") for n in range(20)]
    stack.record("numpy", "1.26.4", "numpy")
    subprocess.run(["strip", modules[0]], check=True)
    assert stack.check().findings == []
    os.truncate(modules[1], 2000)
    report = stack.check()
    assert (report.status, report.roots) == (1, ["broken-install"])
    assert "numpy/m1.so cannot be loaded: truncated" in report.words


def test_a_shared_namespace_may_lose_its_empty_init(stack):
    init = stack.write("nvidia/__init__.py")
    stack.record("nvidia-cusparse-cu12", "12.4", "nvidia")
    init.unlink()
    assert stack.check().findings == []


def test_a_leftover_of_an_interrupted_uninstall_and_its_remedy(stack):
    shutil.copytree(stack.site / "torch-2.6.0.dist-info", stack.site / "~orch-2.5.0.dist-info")
    report = stack.check()
    assert (report.status, report.roots) == (0, ["broken-install"])
    subprocess.run(report.commands, shell=True, check=True)
    assert stack.check().findings == []


def test_usage_errors():
    for arguments, words in [
        (["--ignore", "mixed-gpu"], "did you mean mixed-gpus?"),
        (["rules", "nonsense"], "no rule 'nonsense'"),
        (["--timeout", "nan"], "not a number above 0"),
        (["--python", "a", "--from", "b"], "--python cannot be used with --from"),
        (["frobnicate"], "invalid choice"),
    ]:
        result = doctor(*arguments)
        assert (result.returncode, result.stdout) == (2, "")
        assert words in result.stderr
