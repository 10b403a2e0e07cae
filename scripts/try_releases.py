"""Compares `check` with what really happens, on real releases of vLLM from uv's index.

Each release is installed as of its date, and then with other torches. At each stage the doctor's
verdict on every shared object is compared with the real loader's, and its exit status with really
importing the server and the worker. It prints a Markdown table, and exits with 1 if they differ.

One venv is on disk at a time. FOLDER keeps each stage's snapshot, report and import log.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from make_releases import UV, newest, upload_dates
from packaging.version import Version

from doctor.analysis.stacks.table import table
from doctor.repair.errors import RepairError
from doctor.snapshot import store
from doctor.snapshot.linkage import Binary, Linkage

TESTS = Path(__file__).absolute().parents[1] / "tests"
DOCTOR = Path(sys.executable).with_name("vllm-doctor")
ABOUT_THIS_HOST = "shm-too-small,host-oom,wsl,jit-toolchain-missing,toolkit-mismatch,fabric-manager"
"""These judge the machine that runs the script, which is not the simulated one."""
HEADINGS = ("vLLM", "torch", "`check` finds", "really imports", "files that link", "agrees")


class StageResult(NamedTuple):
    """What the doctor says of one vLLM with one torch, and what really happens."""

    vllm: str
    torch: str
    findings: tuple[str, ...]
    """The root causes that are errors or warnings."""
    has_error: bool
    imports: bool
    modelled: dict[str, bool]
    loaded: dict[str, bool]
    """Whether the loader finds all that each file needs; torch stands for all of its own."""
    crashes: int
    """How many of those then die in their own initializers, which no model of the loader sees."""

    @property
    def differences(self) -> list[str]:
        found = [
            f"{path} {'loads' if really else 'does not load'}"
            for path, really in self.loaded.items()
            if self.modelled.get(path) is not really
        ]
        if self.has_error is self.imports:
            found.append("a false error" if self.imports else "a missed error")
        return found

    @property
    def cells(self) -> tuple[str, ...]:
        aborts = f"; {self.crashes} then abort" if self.crashes else ""
        return (
            self.vllm,
            self.torch,
            ", ".join(self.findings) or "nothing",
            "yes" if self.imports else "no",
            f"{sum(self.loaded.values())} of {len(self.loaded)}{aborts}",
            "no: " + "; ".join(self.differences) if self.differences else "yes",
        )


class ReleaseTester(NamedTuple):
    """Installs releases under `folder`, and examines them on the simulated `machine`."""

    folder: Path
    machine: str
    python: str
    least_free_gb: int

    def try_release(self, version: str, torches: Sequence[str]) -> Iterator[StageResult]:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            venv = Path(scratch, "venv")
            UV.ask("make a venv", "venv", "--no-project", f"--python={self.python}", str(venv))
            day = max(upload_dates(newest(f"vllm=={version}"))) + timedelta(1)
            self._install(venv, f"vllm=={version}", f"--exclude-newer={day}T23:59:59Z")
            yield (released := self._examine(venv))
            for torch in torches or neighbours(released.torch):
                self._install(venv, f"torch=={torch}")
                yield self._examine(venv)

    def _install(self, venv: Path, requirement: str, *flags: str) -> None:
        if (free := shutil.disk_usage(self.folder).free // 10**9) < self.least_free_gb:
            raise RepairError(f"only {free} GB are free; `uv cache clean` makes room")
        print(f"installing {requirement}", file=sys.stderr)
        UV.ask(f"install {requirement}", "pip", "install", f"--python={venv}", requirement, *flags)

    def _examine(self, venv: Path) -> StageResult:
        saved = self._run(venv, DOCTOR, "snapshot", "--python", venv).stdout
        checked = self._run(
            venv, DOCTOR, "check", "--python", venv, "--format=json", f"--ignore={ABOUT_THIS_HOST}"
        )
        if checked.returncode not in (0, 1):
            raise RepairError("`check` failed", details=checked.stderr.splitlines())
        report, linkage = json.loads(checked.stdout), store.load(saved.encode()).linkage.require()
        site = next(venv.glob("lib/python*/site-packages"))
        modelled = {
            binary.path.partition("/site-packages/")[2]: loads(binary, linkage)
            for binary in linkage.binaries
            if binary.role != "torch"
        }
        # Some wheels hold a module once for each Python.
        own = ".cpython-" + site.parent.name.removeprefix("python").replace(".", "")
        files = (str(path.relative_to(site)) for path in site.glob("vllm/**/*.so"))
        shipped = {file for file in files if own in file or ".cpython-" not in file}
        started = self._run_python(venv, "real_start.py")
        vllm, torch = report["subject"]["vllm"], report["subject"]["torch"].partition("+")[0]
        kept = {"snapshot.json": saved, "report.json": checked.stdout, "log": started.stderr}
        for suffix, text in kept.items():
            (self.folder / f"{vllm}-torch{torch}.{suffix}").write_text(text)
        roots = [f for f in report["findings"] if not f["caused_by"] and f["severity"] != "info"]
        return StageResult(
            vllm,
            torch,
            tuple(dict.fromkeys(f"{f['severity']} `{f['id']}`" for f in roots)),
            checked.returncode == 1,
            started.returncode == 0,
            {"torch": linkage.torch_loads, **modelled},
            *self._really_load(venv, site, sorted(shipped | modelled.keys())),
        )

    def _really_load(
        self, venv: Path, site: Path, files: Sequence[str]
    ) -> tuple[dict[str, bool], int]:
        result = self._run_python(venv, "real_loader.py", *(site / file for file in files))
        if result.returncode:
            raise RepairError("the real loader gave no answer", details=result.stderr.splitlines())
        if (answer := json.loads(result.stdout.splitlines()[-1])) is None:
            return {"torch": False}, 0
        linked = {*answer["crashed"], *(path for path, ok in answer["verdicts"].items() if ok)}
        verdicts = {file: str(site / file) in linked for file in files}
        return {"torch": True, **verdicts}, len(answer["crashed"])

    def _run_python(
        self, venv: Path, script: str, *arguments: Path
    ) -> subprocess.CompletedProcess[str]:
        return self._run(venv, venv / "bin/python", "-I", TESTS / "support" / script, *arguments)

    def _run(self, venv: Path, *command: str | Path) -> subprocess.CompletedProcess[str]:
        env = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": str(venv.parent)}
        env |= {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
        words = [TESTS / "rigs/with-rig", self.machine, *command]
        out, errors = venv.with_name("stdout"), venv.with_name("stderr")
        # Importing vLLM starts compilers in the background, which would outlive their venv.
        with out.open("w") as stdout, errors.open("w") as stderr:
            process = subprocess.Popen(
                words, env=env, cwd="/", stdout=stdout, stderr=stderr, start_new_session=True
            )
        try:
            status = process.wait(timeout=1200)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        texts = (path.read_text(errors="replace") for path in (out, errors))
        return subprocess.CompletedProcess(words, status, *texts)


def loads(binary: Binary, linkage: Linkage) -> bool:
    """The model blames a broken library once, and not each file of its package that needs it."""
    return binary.loads and all(
        other.loads
        for other in linkage.binaries
        if other.package == binary.package and Path(other.path).name in binary.needs
    )


def neighbours(torch: str) -> list[str]:
    """Return the nearest older and newer minor releases that some vLLM pins."""
    pinned = sorted({Version(release.pins["torch"]) for release in table().releases})
    own = Version(torch).release[:2]
    older = [version for version in pinned if version.release[:2] < own]
    newer = [version for version in pinned if version.release[:2] > own]
    return list(map(str, older[-1:] + newer[:1]))


def show(cells: Sequence[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="on the disk of uv's cache")
    parser.add_argument(
        "releases",
        nargs="+",
        metavar="VERSION[:TORCH,...]",
        help="by default the torches are the next older and the next newer one",
    )
    parser.add_argument("--machine", default="8xh100", help="from tests/rigs/machines")
    parser.add_argument("--python", default="3.11")
    parser.add_argument(
        "--least-free", type=int, default=30, metavar="GB", help="stop an install with less room"
    )
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    tester = ReleaseTester(
        options.folder.absolute(), options.machine, options.python, options.least_free
    )
    show(HEADINGS)
    print("|" + "---|" * len(HEADINGS))
    agreed = True
    for release in options.releases:
        version, _, torches = release.partition(":")
        for result in tester.try_release(version, torches.split(",") if torches else ()):
            show(result.cells)
            agreed &= not result.differences
    return 0 if agreed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RepairError as error:
        print(error, *error.details, sep="\n", file=sys.stderr)
        sys.exit(2)
