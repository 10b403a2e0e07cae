"""Time `vllm-doctor fix --target` beside a bare `uv pip sync`, and pip, of the same lock.

usage: python benchmarks/fix.py FOLDER [--target T] [--rounds N]

FOLDER is for the venvs, and belongs on the disk of uv's cache. A first round fills the caches.
"""

from __future__ import annotations

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from uv import find_uv_bin

DOCTOR = str(Path(sys.executable).with_name("vllm-doctor"))
SYNC = "uv pip sync"


def timed(*command: str | Path) -> tuple[float, str]:
    began = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    return time.perf_counter() - began, result.stderr


def fix(venv: Path, target: str) -> tuple[float, float]:
    """Without the import check, and that check, whose time fix itself reports."""
    seconds, progress = timed(DOCTOR, "fix", "--python", venv, "--target", target, "--yes")
    importing = float(re.findall(r"The imports took ([\d.]+) s", progress)[0])
    return seconds - importing, importing


def one_round(folder: Path, lock: Path, target: str, *, with_pip: bool) -> dict[str, float]:
    uv, venv, times = find_uv_bin(), folder / "venv", {}

    def afresh(*flags: str) -> None:
        for leftover in folder.glob("venv*"):
            shutil.rmtree(leftover)
        timed(uv, "venv", "--python", sys.executable, *flags, venv)

    afresh()
    times[SYNC] = timed(uv, "pip", "sync", "--python", venv, "--require-hashes", lock)[0]
    # A venv that holds a whole stack, and so has the most to be examined and compared.
    timed(uv, "pip", "uninstall", "--python", venv, "tqdm")
    times["fix, over a full venv"], times["its import check"] = fix(venv, target)
    afresh()
    times["fix, over an empty venv"] = fix(venv, target)[0]
    if with_pip:
        afresh("--seed")
        times["pip install"] = timed(venv / "bin/pip", "install", "--no-deps", "-r", lock)[0]
    return times


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("--target", default="cu121")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    times = defaultdict(list)
    Path(options.folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        folder = Path(scratch).absolute()
        timed(DOCTOR, "lock", "--target", options.target, "-o", lock := folder / "lock.txt")
        for number in range(options.rounds + 1):
            # pip takes minutes, so it is timed once.
            results = one_round(folder, lock, options.target, with_pip=number < 2)
            for name, seconds in results.items() if number else ():
                times[name].append(seconds)
    print("| command | median | range | more than `uv pip sync` |\n|---|---|---|---|")
    for name, runs in times.items():
        more = statistics.median(runs) - statistics.median(times[SYNC])
        spread = f"{min(runs):.1f} to {max(runs):.1f} s"
        print(f"| {name} | {statistics.median(runs):.1f} s | {spread} | {more:+.1f} s |")


if __name__ == "__main__":
    main()
