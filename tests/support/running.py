"""Run the doctor as a user does."""

import os
import re
import subprocess
import sys
import tempfile
import zlib
from functools import cache
from pathlib import Path

import psutil

from tests.support.fork_server import ForkServer
from tests.support.schemas import valid

ROOT = Path(__file__).parents[2]
WITH_RIG = ROOT / "tests/rigs/with-rig"
DOCTOR = Path(sys.executable).with_name("vllm-doctor")
_CACHES = tempfile.TemporaryDirectory()
PLAIN = {
    "PATH": "/usr/bin:/bin",
    "LANG": "C.UTF-8",
    "HOME": "/nonexistent",
    **dict.fromkeys(("XDG_CACHE_HOME", "TRITON_HOME", "FLASHINFER_WORKSPACE_BASE"), _CACHES.name),
}
# Their verdict is on the machine that runs the tests.
ABOUT_THIS_HOST = ("shm-too-small", "host-oom", "wsl", "jit-toolchain-missing", "fabric-manager")
THOROUGH = bool(os.environ.get("VLLM_DOCTOR_THOROUGH"))
"""Every run is then a new process, and `fix` is killed at every step."""
# The loader, the interpreter or `still_running` sees these only as they were at a process's start.
_READ_AT_START = re.compile(r"LD_|PYTHON(?!DONTWRITEBYTECODE)|LANG|LC_|TMPDIR|TZ|MARK")
_TIMEOUT = 600


def run(command, *, rig="2xa10", env=None, cwd="/", stdin=None):
    """Run any command on a simulated machine, with none of the developer's own variables."""
    return subprocess.run(
        command,
        env=_variables(rig, env),
        cwd=cwd,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=_TIMEOUT,
    )


def run_doctor(*arguments, rig="2xa10", env=None, cwd="/", stdin=None):
    """Like `run([DOCTOR, *arguments])`, but in a fork of an imported doctor where that is the same.

    A fixed sample of the tests starts new processes anyway, to show a missing or circular import.
    """
    command = [DOCTOR, *arguments]
    sampled = zlib.crc32(os.environ.get("PYTEST_CURRENT_TEST", "").encode()) % 20 == 1
    if THOROUGH or sampled or any(map(_READ_AT_START.match, env or ())):
        return run(command, rig=rig, env=env, cwd=cwd, stdin=stdin)
    return _fork_server(bool(rig)).run(command, _variables(rig, env), cwd, stdin, _TIMEOUT)


def _variables(rig, env):
    """Set what `with-rig` would, without the cost of its shell."""
    variables = {name: str(value) for name, value in {**PLAIN, **(env or {})}.items()}
    if rig:
        variables["RIG_FILE"] = str((WITH_RIG.with_name("machines") / rig).resolve(strict=True))
        folders = [_simulated_driver(), variables.get("LD_LIBRARY_PATH")]
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    return variables


@cache
def _simulated_driver():
    command = [WITH_RIG, "t4", "printenv", "LD_LIBRARY_PATH"]
    return subprocess.check_output(command, env=PLAIN, text=True).strip()


@cache
def _fork_server(with_rig):
    return ForkServer(_variables("t4" if with_rig else None, None))


def doctor(*arguments, **how):
    result = run_doctor(*arguments, **how)
    assert "Traceback" not in result.stderr
    assert "bug in vllm-doctor" not in " ".join(result.stdout.split())
    return result


class Checked:
    def __init__(self, result):
        self.status = result.returncode
        self.stderr = result.stderr
        self.json = valid("report", result.stdout)
        self.verdict = self.json["verdict"]
        self.findings = self.json["findings"]
        self.roots = [f["id"] for f in self.findings if f["caused_by"] is None]
        self.not_checked = {gap["id"]: gap["reason"] for gap in self.json["not_checked"]}

    @property
    def graded(self):
        return [f"{f['severity']} {f['id']}" for f in self.findings if f["caused_by"] is None]

    @property
    def mended(self):
        """The variables that the first remedy sets."""
        return self.first["remedy"]["env"]

    @property
    def first(self):
        return self.findings[0]

    @property
    def words(self):
        """All that the first finding says."""
        return "\n".join([self.first["title"], *self.first["evidence"]])

    @property
    def commands(self):
        return "\n".join(self.first["remedy"]["commands"])


def check(*arguments, host=(), **how):
    """`host` names the rules of `ABOUT_THIS_HOST` that are wanted."""
    ignored = ",".join(rule for rule in ABOUT_THIS_HOST if rule not in host)
    return Checked(doctor("check", "--format", "json", "--ignore", ignored, *arguments, **how))


def still_running(mark):
    """The processes whose variable MARK is `mark`."""
    processes = psutil.process_iter(["environ"])
    return [p for p in processes if (p.info["environ"] or {}).get("MARK") == mark]
