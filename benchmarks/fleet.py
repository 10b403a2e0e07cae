"""Time `vllm-doctor diff` on fleets of several sizes.

usage: python benchmarks/fleet.py VENV [--rounds N]

Every machine is a copy of VENV's snapshot with its own GPU UUIDs and free memory. One in twenty
also has another driver or another release of some package.
"""

import json
import random
import statistics
import subprocess
import tempfile
from pathlib import Path

from timing import DOCTOR, argument_parser, timed

SIZES = (2, 100, 1000)


def machine(text: str, rng: random.Random) -> str:
    snapshot = json.loads(text)
    snapshot["host"]["value"]["memory_available"] -= rng.randrange(1 << 28)
    for gpu in snapshot["gpus"].get("value", ()):
        gpu["uuid"] = f"GPU-{rng.getrandbits(32):08x}"
    if (draw := rng.random()) < 0.02 and "value" in snapshot["driver"]:
        snapshot["driver"]["value"] = {"version": "535.183.01", "cuda": [12, 2]}
    elif draw < 0.05:
        rng.choice(snapshot["distributions"]["value"])["version"] += ".post9"
    return json.dumps(snapshot, indent=1)


def main() -> None:
    options = argument_parser(__doc__, "venv", rounds=3).parse_args()
    text = subprocess.check_output([DOCTOR, "snapshot", "--python", options.venv], text=True)
    print("| snapshots | size | median | peak memory of one process |\n|---|---|---|---|")
    for size in SIZES:
        rng = random.Random(size)
        with tempfile.TemporaryDirectory() as folder:
            files = (Path(folder, f"node{number:04}.json") for number in range(size))
            written = sum(file.write_text(machine(text, rng)) for file in files)
            runs = [timed([DOCTOR, "diff", folder]) for _ in range(options.rounds)]
        seconds, peak = statistics.median(r.seconds for r in runs), max(r.megabytes for r in runs)
        print(f"| {size} | {written / 1e6:.1f} MB | {seconds:.2f} s | {peak:.0f} MB |")


if __name__ == "__main__":
    main()
