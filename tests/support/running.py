"""Run the doctor as a user does."""

import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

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


def run(command, *, rig="2xa10", env=None, cwd="/", stdin=None):
    """Nothing of the developer's own environment gets in."""
    variables = {**PLAIN, **(env or {})}
    return subprocess.run(
        [WITH_RIG, rig, *command] if rig else command,
        env={name: str(value) for name, value in variables.items()},
        cwd=cwd,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )


def doctor(*arguments, **how):
    result = run([DOCTOR, *arguments], **how)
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
