"""Time `vllm-doctor check` with more and more packages, and with a cold page cache.

usage: python benchmarks/scaling.py VENV [--rounds N] [--cold]

A larger environment is VENV with renamed copies of its other packages, which vLLM is made to
require. Their files are hard links, so it is built on VENV's disk. VENV is not changed.

--cold needs root: it empties the whole machine's page cache before each run.
"""

import os
import re
import shutil
import statistics
import tempfile
from pathlib import Path

from startup import collect_env_of, variables_for
from timing import DOCTOR, Command, argument_parser, empty_page_cache, timed

FACTORS = (1, 2, 5, 10)
# An environment has one of each, however large it is.
_SINGLE = ("vllm", "torch", "nvidia_")


def multiplied(venv: Path, factor: int, to: Path) -> int:
    """Copy a venv with `factor` times its packages, and return how many that is."""
    bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(venv, to, symlinks=True, copy_function=os.link, ignore=bytecode)
    (site,) = to.glob("lib/python*/site-packages")
    every = sorted(site.glob("*.dist-info"))
    originals = [info for info in every if not info.name.startswith(_SINGLE)]
    extra = range(len(every) * (factor - 1))
    names = [_copy(originals[n % len(originals)], f"copy{n}") for n in extra]
    (metadata,) = site.glob("vllm-*.dist-info/METADATA")
    first, rest = metadata.read_text().split("\n", 1)
    # It is a link to the original's.
    metadata.unlink()
    metadata.write_text("\n".join([first, *(f"Requires-Dist: {n}>=0" for n in names), rest]))
    return len(every) + len(names)


def _copy(info: Path, name: str) -> str:
    """Copy a package's metadata under another name. It lists the original's files."""
    copy = info.with_name(f"{name}-{info.name.partition('-')[2]}")
    shutil.copytree(info, copy)
    text = (copy / "METADATA").read_text()
    (copy / "METADATA").write_text(re.sub(r"(?m)^Name: .*", f"Name: {name}", text, count=1))
    return name


def cold_seconds(command: Command, env: dict[str, str]) -> float:
    empty_page_cache()
    return timed(command, env).seconds


def by_size(venv: Path, rounds: int) -> None:
    env = variables_for(venv)
    with tempfile.TemporaryDirectory(dir=venv.parent) as folder:
        copies = [Path(folder, str(factor)) for factor in FACTORS]
        counts = [multiplied(venv, f, copy) for f, copy in zip(FACTORS, copies, strict=True)]
        commands: list[Command] = [[DOCTOR, "--python", copy] for copy in copies]
        times = [[timed(c, env).seconds for c in commands] for _ in range(rounds + 1)][1:]
    medians = [statistics.median(samples) for samples in zip(*times, strict=True)]
    print("| packages | median | for each further package |\n|---|---|---|")
    for count, median in zip(counts, medians, strict=True):
        more = count - counts[0]
        each = f"{(median - medians[0]) / more * 1e3:.2f} ms" if more else ""
        print(f"| {count} | {median:.2f} s | {each} |")


def when_cold(venv: Path, rounds: int) -> None:
    commands: list[Command] = [[DOCTOR, "--python", venv], collect_env_of(venv)]
    times = [
        [cold_seconds(command, variables_for(venv)) for command in commands] for _ in range(rounds)
    ]
    doctor, theirs = (statistics.median(samples) for samples in zip(*times, strict=True))
    print(f"cold: check {doctor:.2f} s, collect_env {theirs:.2f} s, {theirs / doctor:.1f} x")


def main() -> None:
    parser = argument_parser(__doc__, "venv", rounds=9)
    parser.add_argument("--cold", action="store_true")
    options = parser.parse_args()
    (when_cold if options.cold else by_size)(options.venv, options.rounds)


if __name__ == "__main__":
    main()
