"""The doctor as users get it. These fetch its dependencies from the configured index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.repair_harness import fingerprint
from tests.support.running import DOCTOR, ROOT, Checked, run


def call(*command, **how):
    subprocess.run(command, check=True, **how)


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "doctor", copy / "doctor", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "lockfiles", copy / "lockfiles")
    for name in ("pyproject.toml", "README.md", "install.sh"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_it_works_outside_the_checkout(stack, source, tmp_path, form):
    uv, own = find_uv_bin(), tmp_path / "own"
    if form == "wheel":
        call(uv, "build", "--quiet", "--out-dir", tmp_path / "dist", source)
        (package,) = (tmp_path / "dist").glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Add all"]):
            call("git", *words, cwd=source)
        package = f"git+{source.as_uri()}"
    call(uv, "venv", "--quiet", "--python", sys.executable, own)
    call(uv, "pip", "install", "--quiet", "--python", own, package)
    shutil.rmtree(source)
    command = [own / "bin/vllm-doctor", "--python", stack.root, "--format", "json"]
    assert Checked(run(command, rig="4xa10")).roots == ["pcie-custom-allreduce"]
    (tmp_path / "old.py").write_text("import vllm.worker\n")
    command = [own / "bin/vllm-doctor", "preflight", "--vllm=0.35.0", tmp_path / "old.py"]
    assert "removed in" in run(command, rig=None).stdout
    shipped = run([own / "bin/vllm-doctor", "lock", "--target", "cu121"]).stdout
    assert shipped == (ROOT / "lockfiles/cu121.txt").read_text()
    for name, doctor in (("installed", own / "bin/vllm-doctor"), ("checkout", DOCTOR)):
        assert run([doctor, "docker", "--target=cu128", "-o", tmp_path / name]).returncode == 0
    assert fingerprint(tmp_path / "installed") == fingerprint(tmp_path / "checkout")


def test_install_sh_brings_uv_and_can_be_rerun(stack, source, tmp_path):
    home, tools = tmp_path / "a home", tmp_path / "tools"
    tools.mkdir()
    (tools / "python3").symlink_to(Path(sys._base_executable).resolve())
    env = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "VLLM_DOCTOR_"))}
    env |= {"HOME": home, "PATH": f"{tools}:/usr/bin:/bin"}
    arguments = ["--python", stack.root, "--format", "json"]

    def install():
        return Checked(run([source / "install.sh", *arguments], env=env))

    assert install().verdict == "healthy"
    command = home / ".local/bin/vllm-doctor"
    hostile = {"PYTHONHOME": "/nowhere"}
    assert "PYTHONHOME is /nowhere" in Checked(run([command, *arguments], env=hostile)).words

    (home / ".local/share/vllm-doctor/venv/bin/python").unlink()
    command.unlink()
    command.write_text("another project's")
    assert install().verdict == "healthy"
    assert command.read_text() == "another project's"
