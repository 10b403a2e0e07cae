"""Time `vllm-doctor fix` in a real uv project beside `uv sync`, and time choosing a stack.

usage: python benchmarks/project.py FOLDER [--rounds N]

The project has vLLM 0.8.5.post1 as it resolves today. FOLDER belongs on the disk of uv's cache. A
first round fills the caches. Each figure is taken twice: as the index lets uv use its cache, and
with UV_OFFLINE, where nothing is asked again.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from timing import DOCTOR, ENV, Command, argument_parser, timed
from uv import find_uv_bin

CHOICES = (("--target", "auto"), ("--target", "auto", "--with", "verl[vllm]"))
_FILES = ("pyproject.toml", "uv.lock")


def marks(command: Command, env: dict[str, str]) -> dict[str, float]:
    """Run a command, and return when it first wrote a line with each first word."""
    began, seen = time.perf_counter(), dict[str, float]()
    with subprocess.Popen(
        command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        for line in process.stderr or ():
            seen.setdefault(line.partition(" ")[0], time.perf_counter() - began)
    if process.returncode:
        sys.exit(f"{command[1]} ended with status {process.returncode}")
    return seen | {"end": time.perf_counter() - began}


def one_round(project: Path, env: dict[str, str]) -> dict[str, float]:
    uv, venv = find_uv_bin(), project / ".venv"
    old = {name: (project / name).read_bytes() for name in _FILES}
    at = marks([DOCTOR, "fix", "--python", venv, "--yes", "--quick"], env)
    mended = (project / "pyproject.toml").read_bytes()
    timed([DOCTOR, "fix", "--python", venv, "--rollback"])
    shutil.rmtree(f"{venv}.vllm-doctor")
    # Hashing every file against RECORD starts with the old venv's, which the new one shares.
    verifying = at["Locking"] - at["Looking"] + at["end"] - at["Installed"]
    (project / "pyproject.toml").write_bytes(mended)
    times = {
        "`uv sync` of the edited project": timed([uv, "sync", "--project", project], env).seconds
    }
    times["`fix`, apart from verifying"] = at["end"] - verifying
    times["its verifying, with `--quick`"] = verifying
    times["choosing its smallest change"] = at["Looking"] - at["Resolving"]
    for name, data in old.items():
        (project / name).write_bytes(data)
    timed([uv, "sync", "--project", project], env)
    for flags in CHOICES:
        times[f"`lock {' '.join(flags)}`"] = timed([DOCTOR, "lock", *flags], env).seconds
    return times


def main() -> None:
    options = argument_parser(__doc__, "folder", rounds=3).parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    times: dict[str, dict[bool, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        uv, project = find_uv_bin(), Path(scratch, "service")
        timed([uv, "init", "--bare", "--python", sys.executable, project])
        timed([uv, "add", "--project", project, "--python", sys.executable, "vllm==0.8.5.post1"])
        one_round(project, ENV)
        for offline in (False, True) * options.rounds:
            for name, seconds in one_round(
                project, ENV | {"UV_OFFLINE": str(int(offline))}
            ).items():
                times[name][offline].append(seconds)
    print("| median | with the index | from the cache alone |\n|---|---|---|")
    for name, runs in times.items():
        print(f"| {name} | {' | '.join(f'{statistics.median(r):.1f} s' for r in runs.values())} |")


if __name__ == "__main__":
    main()
