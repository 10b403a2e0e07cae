"""Time `vllm-doctor fix --target` beside a bare `uv pip sync`, and pip, of the same lock.

usage: python benchmarks/fix.py FOLDER [--target T] [--rounds N]

FOLDER is for the venvs, and belongs on the disk of uv's cache. A first round fills the caches.
"""

import re
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from timing import DOCTOR, argument_parser, timed
from uv import find_uv_bin

SYNC = "uv pip sync"


def fix(venv: Path, target: str) -> tuple[float, float]:
    """Return the seconds without the import check, and those of that check, which fix reports."""
    run = timed([DOCTOR, "fix", "--python", venv, "--target", target, "--yes", "--quick"])
    importing = float(re.findall(r"The imports took ([\d.]+) s", run.output)[0])
    return run.seconds - importing, importing


def one_round(folder: Path, lock: Path, target: str, *, with_pip: bool) -> dict[str, float]:
    uv, venv, times = find_uv_bin(), folder / "venv", {}

    def afresh(*flags: str) -> None:
        for leftover in folder.glob("venv*"):
            shutil.rmtree(leftover)
        timed([uv, "venv", "--python", sys.executable, *flags, venv])

    afresh()
    times[SYNC] = timed([uv, "pip", "sync", "--python", venv, "--require-hashes", lock]).seconds
    # A venv that holds a whole stack, and so has the most to be examined and compared.
    timed([uv, "pip", "uninstall", "--python", venv, "tqdm"])
    times["fix, over a full venv"], times["its import check"] = fix(venv, target)
    afresh()
    times["fix, over an empty venv"] = fix(venv, target)[0]
    if with_pip:
        afresh("--seed")
        times["pip install"] = timed([venv / "bin/pip", "install", "--no-deps", "-r", lock]).seconds
    return times


def main() -> None:
    parser = argument_parser(__doc__, "folder", rounds=5)
    parser.add_argument("--target", default="cu121")
    options = parser.parse_args()
    times = defaultdict(list)
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        folder = Path(scratch)
        timed([DOCTOR, "lock", "--target", options.target, "-o", lock := folder / "lock.txt"])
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
