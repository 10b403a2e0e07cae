"""What the benchmarks share: their command line, and timing one run of a program."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

DOCTOR = Path(sys.executable).with_name("vllm-doctor")
ENV = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
Command = list[str | Path]


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    """The peak resident size of the largest process."""
    output: str
    """Standard output and standard error together."""


def argument_parser(description: str | None, path: str, rounds: int) -> argparse.ArgumentParser:
    """Return a parser for one path, which it makes absolute, and `--rounds`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(path, type=lambda text: Path(text).absolute())
    parser.add_argument("--rounds", type=int, default=rounds)
    return parser


def timed(
    command: Command, env: Mapping[str, str] = ENV, cwd: str = "/", statuses: Collection[int] = (0,)
) -> Timing:
    """Run a command, and exit unless its status is one of `statuses`.

    By default it runs outside the checkout, whose pyproject.toml the doctor would read.
    """
    # Not /dev/null, for which grep stops at its first match.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        output.seek(0)
        timing = Timing(seconds, usage.ru_maxrss * 1024 / 1e6, output.read())
    if process.returncode not in statuses:
        sys.exit(f"{command[0]} ended with status {process.returncode}:\n{timing.output[-2000:]}")
    return timing


def peak_megabytes(command: Command, env: dict[str, str], cwd: str) -> tuple[float, int]:
    """Return the peak of all its processes together, shared pages counted once, and its status."""
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, env=env, cwd=cwd, stdin=quiet, stdout=quiet, stderr=quiet)
    root, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        total = 0
        with suppress(psutil.Error):
            for member in (root, *root.children(recursive=True)):
                with suppress(psutil.Error):
                    total += member.memory_full_info().pss
        peak = max(peak, total)
    return peak / 1e6, process.returncode
