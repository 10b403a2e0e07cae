"""`fix` on real projects, requirements files and conda environments, with the real index."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from packaging.version import Version
from uv import find_uv_bin

from doctor.repair.locks.requirements import parse_requirements
from tests.support.kills import KILLED
from tests.support.real import OWN, built
from tests.support.repair_harness import fingerprint
from tests.support.running import DOCTOR, check, run

RELEASE = "vllm==0.8.5.post1"
NO_DEVICE_FILES = ["setpriv", "--bounding-set=-mknod"] if os.geteuid() == 0 else []
"""Run as root, the real libcuda would make a /dev/nvidiactl, which later tests take for a GPU."""


@pytest.fixture
def folder():
    built("healthy")
    with tempfile.TemporaryDirectory(dir=os.environ["VLLM_DOCTOR_ENVS"]) as path:
        yield Path(path).absolute()


def uv(*arguments):
    result = run([find_uv_bin(), *arguments], env=OWN)
    assert result.returncode == 0, result.stderr
    return result.stdout


def doctor(*arguments, expect=0, env=(), **how):
    result = run([*NO_DEVICE_FILES, DOCTOR, *arguments], env={**OWN, **dict(env)}, **how)
    assert result.returncode == expect, result.stdout + result.stderr
    result.words = " ".join((result.stdout + result.stderr).replace("\\\n", "").split())
    return result


def killed_at(step, *arguments):
    """Whether `fix` was killed, just before its rename of that number."""
    command = [sys.executable, "-c", KILLED, str(step), "True", "os.rename", "fix", *arguments]
    return run(command, env=OWN).returncode == -9


def state(folder):
    """Large files are told by their inodes, since hashing a stack takes half a minute."""
    inodes = fingerprint(folder, contents=False)
    small = (n for n, status in inodes.items() if len(status) == 4 and "site-packages" not in n)
    found = inodes | {name: (inodes[name][0], (folder / name).read_bytes()) for name in small}
    return {name: value for name, value in found.items() if ".vllm-doctor" not in name}


def test_a_uv_project_stays_mended(folder):
    venv = folder / ".venv"
    uv("init", "--bare", "--name=service", "--python=3.11", folder)
    uv("add", "--project", folder, RELEASE)
    before = state(folder)
    assert check("--python", venv).roots[0] == "transformers-too-new"
    assert check("--lock", folder).roots[0] == "transformers-too-new"

    # By then the venvs are swapped, and one of the two files is written.
    assert killed_at(10, "--python", venv, "--yes", "--quick")
    assert (folder / "pyproject.toml").read_bytes() != before["pyproject.toml"][1]
    assert (folder / "uv.lock").read_bytes() == before["uv.lock"][1]
    assert "a rehearsal started its server" in doctor("fix", "--python", venv, "--yes").words
    assert check("--lock", folder).findings == []
    mended = state(folder)

    assert killed_at(3, "--python", venv, "--rollback")
    doctor("fix", "--python", venv, "--rollback")
    assert state(folder) == before

    for name in ("pyproject.toml", "uv.lock"):
        (folder / name).write_bytes(mended[name][1])
    uv("sync", "--project", folder, "--locked")
    assert check("--python", venv).verdict == "healthy"


def test_a_requirements_file_stays_mended(folder):
    venv, file = folder / "venv", folder / "requirements.txt"

    def install(into):
        uv("venv", "--python=3.11", into)
        uv("pip", "install", "--python", into, "-r", file)

    install_from = f"# The server.\n{RELEASE}\n"
    file.write_text(install_from)
    install(venv)
    file.write_text(
        install_from + uv("pip", "freeze", "--python", venv).replace(f"{RELEASE}\n", "")
    )
    before, flags = state(folder), ("--python", venv, "--requirements", file, "--yes", "--quick")
    assert killed_at(6, *flags)
    doctor("fix", *flags)
    install(folder / "again")
    assert check("--python", folder / "again").verdict == "healthy"
    shutil.rmtree(folder / "again")
    assert killed_at(2, "--python", venv, "--rollback")
    doctor("fix", "--python", venv, "--rollback")
    assert state(folder) == before


def test_a_conda_environment_is_mended_in_place(folder):
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is not on PATH")
    prefix = folder / "env"
    create = [
        "micromamba",
        "create",
        "-qy",
        "-p",
        prefix,
        "-c",
        "conda-forge",
        "python=3.11",
        "pip",
    ]
    subprocess.run(create, check=True)
    uv("pip", "install", "--python", prefix, RELEASE)
    before = state(prefix)
    assert check("--python", prefix).commands == f"vllm-doctor fix --python {prefix}"

    # Among the files that leave, and then among those that come.
    for step in (500, 4500):
        assert killed_at(step, "--python", prefix, "--yes", "--quick")
        assert state(prefix) != before
        doctor("fix", "--python", prefix, "--rollback")
        assert state(prefix) == before
    assert "a rehearsal started its server" in doctor("fix", "--python", prefix, "--yes").words
    assert check("--python", prefix).verdict == "healthy"
    assert killed_at(2000, "--python", prefix, "--rollback")
    doctor("fix", "--python", prefix, "--rollback")
    assert state(prefix) == before


def test_a_current_vllm_on_driver_535_and_its_compiler(folder):
    venv = Path(shutil.copytree(built("newest"), folder / "venv", True, copy_function=os.link))
    before, a100 = state(venv), {"rig": "a100-r535"}
    assert check("--python", venv, **a100).roots[0] == "driver-too-old"
    words = doctor(
        "fix", "--python", venv, "--cuda-compat", "--nvcc", "--yes", "--quick", **a100
    ).words
    assert "cuInit has not been tried" in words
    assert "nvcc compiled a small kernel" in words
    assert (venv / "cuda-compat/licenses/LICENSE").read_text().startswith("NVIDIA Driver License")
    words = doctor("check", "--python", venv, **a100).words
    assert f"{venv}/cuda-toolkit, in use (CUDA_HOME)" in words
    assert "FlashInfer cannot link" not in words
    program = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(open('/proc/self/maps').read())"
    assert f"{venv}/cuda-compat/" in run([venv / "bin/python", "-Bc", program], **a100).stdout
    doctor("fix", "--python", venv, "--rollback")
    assert state(venv) == before


def test_nvcc_for_cuda_12_comes_from_conda_forge(folder):
    venv = Path(shutil.copytree(built("healthy"), folder / "venv", True, copy_function=os.link))
    doctor("fix", "--python", venv, "--nvcc", "--yes", "--quick")
    assert "release 12.4" in run([venv / "cuda-toolkit/bin/nvcc", "--version"]).stdout


def newest(name):
    command = [find_uv_bin(), "pip", "compile", "-", "--no-deps", f"--python={sys.executable}"]
    return parse_requirements(run(command, env=OWN, stdin=name).stdout, Path()).versions[name]


@pytest.mark.parametrize("wanted", ["verl[vllm]", "trl", "lm-eval", "unsloth", "lmcache"])
def test_a_trainer_gets_its_current_release_or_a_reason(folder, wanted):
    name, flags = wanted.partition("[")[0], ("lock", "--target=auto", "--with", wanted)
    result = run([DOCTOR, *flags], env=OWN, rig="rtx5090", cwd=folder)
    if result.returncode:
        assert "the index has no wheel of" in result.stderr
        words = result.stderr.replace("\\\n", "").split()
        result = doctor(*flags, *words[words.index("--allow-source") :], rig="rtx5090", cwd=folder)
    versions = parse_requirements(result.stdout, folder).versions
    is_current = Version(versions[name]) >= Version(newest(name))
    assert is_current or (name != "verl" and "behind its newest release: " in result.stderr)
    (folder / "lock.txt").write_text(result.stdout)
    assert check("--lock", folder / "lock.txt", rig="rtx5090").findings == []
