"""Compare `vllm-doctor check` with an earlier commit's: warm, cold, and in what it reads.

usage: python benchmarks/against_release.py VENV [--commit REV] [--rounds N]

Both are installed the same way, with their bytecode. It needs strace, and root, since it empties
the whole machine's page cache before each cold run.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from timing import ENV, Command, argument_parser, peak_megabytes, timed
from uv import find_uv_bin

ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "37481a3"
WARM_RUNS_PER_ROUND = 5


def install(source: str, folder: Path) -> Path:
    uv = find_uv_bin()
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder], check=True)
    flags = ("--quiet", "--compile-bytecode", "--reinstall-package=vllm-env-doctor")
    subprocess.run([uv, "pip", "install", *flags, "--python", folder, source], check=True)
    return folder / "bin/vllm-doctor"


def cold_run(command: Command) -> tuple[float, float]:
    """Return its seconds, and the megabytes that the kernel read from disks, read-ahead too."""

    def paged_in() -> int:
        return int(re.findall(r"pgpgin (\d+)", Path("/proc/vmstat").read_text())[0])

    os.sync()
    Path("/proc/sys/vm/drop_caches").write_text("3")
    before = paged_in()
    return timed(command).seconds, (paged_in() - before) * 1024 / 1e6


def files_opened(command: Command) -> int:
    """Count the files and folders that it and its children open, each once."""
    with tempfile.NamedTemporaryFile("r", errors="replace") as trace:
        timed(["strace", "-fzy", "-e", "trace=open,openat", "-o", trace.name, *command])
        return len(set(re.findall(r"= \d+<(.*)>$", trace.read(), re.M)))


def main() -> None:
    parser = argument_parser(__doc__, "venv", rounds=9)
    parser.add_argument("--commit", default=FIRST_RELEASE)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.venv.parent) as scratch:
        earlier = install(f"git+{ROOT.as_uri()}@{options.commit}", Path(scratch, "earlier"))
        doctors = (earlier, install(str(ROOT), Path(scratch, "now")))
        commands: list[Command] = [[d, "check", "--python", options.venv] for d in doctors]

        def in_turns(measure: Callable[[Command], float], rounds: int) -> list[float]:
            samples = [[measure(command) for command in commands] for _ in range(rounds)]
            return [statistics.median(column) for column in zip(*samples, strict=True)]

        rows = {"files opened": in_turns(files_opened, 1)}
        runs = options.rounds * WARM_RUNS_PER_ROUND
        rows["warm, ms"] = in_turns(lambda command: 1000 * timed(command).seconds, runs)
        rows["peak memory, MB"] = in_turns(lambda c: peak_megabytes(c, ENV, "/")[0], options.rounds)
        rows["cold, ms"] = in_turns(lambda command: 1000 * cold_run(command)[0], options.rounds)
        rows["read from disk when cold, MB"] = in_turns(lambda command: cold_run(command)[1], 1)
    print(f"| median | {options.commit} | now | ratio |\n|---|---|---|---|")
    for name, (then, now) in rows.items():
        print(f"| {name} | {then:,.0f} | {now:,.0f} | {now / then:.2f} |")


if __name__ == "__main__":
    main()
