"""Time `vllm-doctor diff` on fleets of several sizes.

usage: python benchmarks/fleet.py VENV [--rounds N]

Every machine is a copy of VENV's snapshot with its own GPU UUIDs and free memory. One in twenty
also has another driver or another release of some package.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DOCTOR = str(Path(sys.executable).with_name("vllm-doctor"))
SIZES = (2, 100, 1000)


def machine(text: str, chance: random.Random) -> str:
    snapshot = json.loads(text)
    snapshot["host"]["value"]["memory_available"] -= chance.randrange(1 << 28)
    for gpu in snapshot["gpus"].get("value", ()):
        gpu["uuid"] = f"GPU-{chance.getrandbits(32):08x}"
    if (draw := chance.random()) < 0.02 and "value" in snapshot["driver"]:
        snapshot["driver"]["value"] = {"version": "535.183.01", "cuda": [12, 2]}
    elif draw < 0.05:
        chance.choice(snapshot["distributions"]["value"])["version"] += ".post9"
    return json.dumps(snapshot, indent=1)


def measure(folder: str) -> tuple[float, float]:
    """Seconds, and the peak resident size of its largest process in MB."""
    began = time.perf_counter()
    process = subprocess.Popen([DOCTOR, "diff", folder], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("diff failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    text = subprocess.check_output([DOCTOR, "snapshot", "--python", options.venv], text=True)
    print("| snapshots | size | median | peak memory of one process |\n|---|---|---|---|")
    for size in SIZES:
        chance = random.Random(size)
        with tempfile.TemporaryDirectory() as folder:
            files = (Path(folder, f"node{number:04}.json") for number in range(size))
            written = sum(file.write_text(machine(text, chance)) for file in files)
            times, peaks = zip(*(measure(folder) for _ in range(options.rounds)), strict=True)
        seconds = statistics.median(times)
        print(f"| {size} | {written / 1e6:.1f} MB | {seconds:.2f} s | {max(peaks):.0f} MB |")


if __name__ == "__main__":
    main()
