"""A user's machine for `fix` and `lock`: real uv, a local index and a venv."""

import hashlib
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support import running

SERVICE_UID, SERVICE_GID = 54321, 54322
VERSIONS = (
    "import importlib.metadata as m, json;"
    "print(json.dumps({d.name: d.version for d in m.distributions()}))"
)


def write_template(folder):
    """Write the files that every harness starts with, and return `folder`."""
    # The tiny wheels are for the Python that runs the tests, whatever their version.
    table = json.loads((running.ROOT / "doctor/data/releases.json").read_text())
    for release in table["releases"]:
        release["pythons"] = sorted({*release["pythons"], "{}.{}".format(*sys.version_info)})
    (folder / "releases.json").write_text(json.dumps(table))
    # uv starts an interpreter to learn about it, unless its cache has the answer.
    for python in (sys.executable, os.path.realpath(sys._base_executable)):
        command = [find_uv_bin(), "python", "find", python, "--cache-dir", folder / "cache"]
        running.run(command).check_returncode()
    return folder


class RepairHarness:
    """A home folder for the doctor and uv, in which both see only `index`."""

    def __init__(self, folder, index, wheel_builder, template):
        self.folder, self.index, self.wheels = folder, index, wheel_builder
        self.venv = folder / "venv"
        self.env = {
            "HOME": folder,
            "UV_CACHE_DIR": folder / "cache",
            "UV_DEFAULT_INDEX": index.url,
            "UV_HTTP_RETRIES": "0",
            "UV_PYTHON_DOWNLOADS": "never",
            "PIP_CONFIG_FILE": os.devnull,
            "HF_HUB_OFFLINE": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "VLLM_DOCTOR_VLLM_INDEX": f"{index.root}/vllm",
            "VLLM_DOCTOR_TORCH_INDEX": f"{index.root}/torch",
            "VLLM_DOCTOR_RELEASES": folder / "releases.json",
        }
        shutil.copytree(template, folder, dirs_exist_ok=True)

    @property
    def store(self):
        return self.venv.with_name(f"{self.venv.name}.vllm-doctor")

    @property
    def site(self):
        return next(self.venv.glob("lib/python*/site-packages"))

    def _options(self, env=None, **how):
        return {"cwd": self.folder, "stdin": "", "env": {**self.env, **(env or {})}, **how}

    def run(self, *command, **how):
        return running.run(command, **self._options(**how))

    def run_doctor(self, *arguments, **how):
        return running.run_doctor(*arguments, **self._options(**how))

    def uv(self, *arguments, **how):
        result = self.run(find_uv_bin(), *arguments, **how)
        assert result.returncode == 0, result.stderr
        return result

    def install(self, *requirements):
        if not self.venv.exists():
            self.uv("venv", "--python", sys.executable, self.venv)
        self.uv("pip", "install", "--python", self.venv, *requirements)

    def healthy(self, *others):
        self.install("vllm==0.8.5", "transformers==4.51.3", *others)

    def wrong_torch(self, *others):
        self.healthy(*others)
        self.install("torch==2.7.0")

    def know_releases_up_to(self, version):
        table = json.loads((path := self.folder / "releases.json").read_text())
        del table["releases"][[r["version"] for r in table["releases"]].index(version) + 1 :]
        path.write_text(json.dumps(table))

    def into_a_prefix(self, *, conda):
        """Make the venv an installation of its own, with the library beside its interpreter."""
        site, prefix = self.site, self.venv
        (prefix / "pyvenv.cfg").unlink()
        real = (prefix / "bin/python").resolve()
        (prefix / "bin/python").unlink()
        shutil.copy(real, prefix / "bin/python")
        library = os.path.dirname(os.__file__)
        for name in set(os.listdir(library)) - {"site-packages", "EXTERNALLY-MANAGED"}:
            (site.parent / name).symlink_to(f"{library}/{name}")
        if self.run(prefix / "bin/python", "-c", "import transformers").returncode:
            pytest.skip("this interpreter cannot be copied")
        if conda:
            (prefix / "conda-meta").mkdir()
            (prefix / "conda-meta/history").touch()

    def give_to_conda(self, name):
        """Record an installed package as conda's. Its INSTALLER still names uv."""
        files = (p for folder in self.site.glob(f"{name}*") for p in folder.rglob("*"))
        record = {"files": [str(path.relative_to(self.venv)) for path in files]}
        (self.venv / f"conda-meta/{name}-1-0.json").write_text(json.dumps(record))

    def doctor(self, *arguments, expect=0, **how):
        result = self.run_doctor(*arguments, **how)
        result.words = " ".join((result.stdout + result.stderr).replace("\\\n", "").split())
        assert "internal error" not in result.stderr
        assert result.returncode == expect, result.stdout + result.stderr
        return result

    def fix(self, *arguments, **how):
        return self.doctor("fix", "--python", self.venv, *arguments, **how)

    def answering(self, answers, *arguments, rig="2xa10", env=None):
        """`fix`, with a terminal as its standard input."""
        ours, theirs = pty.openpty()
        os.write(ours, "".join(f"{answer}\n" for answer in answers).encode())
        with self.started(*arguments, rig=rig, env=env, stdin=theirs) as process:
            output, _ = process.communicate(timeout=120)
        os.close(ours)
        os.close(theirs)
        return process.returncode, " ".join(output.split())

    def started(self, *arguments, rig="2xa10", env=None, stdin=subprocess.DEVNULL):
        variables = {**running.PLAIN, **self.env, **(env or {})}
        return subprocess.Popen(
            [running.WITH_RIG, rig, running.DOCTOR, "fix", "--python", self.venv, *arguments],
            env={name: str(value) for name, value in variables.items()},
            cwd=self.folder,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A shell starts its background jobs with Ctrl-C ignored, and children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def check(self, env=None, **how):
        return running.check("--python", self.venv, env={**self.env, **(env or {})}, **how)

    def python(self, program, **how):
        result = self.run(self.venv / "bin/python", "-c", program, **how)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def versions(self):
        return json.loads(self.python(VERSIONS))

    def loads(self, **how):
        program = "import ctypes, torch, vllm; ctypes.CDLL(vllm.__path__[0] + '/_C.abi3.so')"
        return self.run(self.venv / "bin/python", "-c", program, **how).returncode == 0


def fingerprint(folder, *, contents=True):
    """Every name, mode, link and byte. Without `contents`, inodes and times replace the bytes."""

    def of(path):
        status = path.lstat()
        if path.is_symlink() or path.is_dir():
            return status.st_mode, path.is_symlink() and os.readlink(path)
        if contents:
            return status.st_mode, hashlib.sha256(path.read_bytes()).hexdigest()
        return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns

    return {str(path.relative_to(folder)): of(path) for path in folder.rglob("*")}


def as_service_user(*command):
    """The command line with which root runs `command` as a user who has no name and no home."""
    ids = (f"--reuid={SERVICE_UID}", f"--regid={SERVICE_GID}", "--clear-groups")
    return ["setpriv", *ids, *command]


def python_for_the_service(version):
    """An interpreter that the service's user may run, which one in root's home is not."""
    if os.geteuid() or not shutil.which("setpriv"):
        pytest.skip("only root can act as another user")
    for python in (os.path.realpath(sys._base_executable), f"/usr/bin/python{version}"):
        command = as_service_user("env", python, "-V")
        if f" {version}." in running.run(command, rig=None).stdout:
            return Path(python)
    pytest.skip(f"no Python {version} may be run by every user")


def nightly(harness, number, variant="cu130"):
    version = f"0.99.0.dev{number}+gabc{number}.{variant}".rstrip(".")
    kernels = ("75", "80", "80 ptx 9.2")
    harness.index.add(harness.wheels.torch("2.14.0", new_abi=True))
    return harness.wheels.vllm(version, "2.14.0", cudart=13, kernels=kernels, with_runtime=True)
