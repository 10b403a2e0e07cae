"""Time `vllm-doctor check` with more and more packages.

usage: python benchmarks/scaling.py VENV [--rounds N]

A larger environment is VENV with renamed copies of its other packages, which vLLM is made to
require. Their files are hard links, so it is built on VENV's disk. VENV is not changed.
"""

import os
import re
import shutil
import statistics
import tempfile
from pathlib import Path

from startup import variables_for
from timing import DOCTOR, Command, argument_parser, timed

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


def main() -> None:
    options = argument_parser(__doc__, "venv", rounds=9).parse_args()
    by_size(options.venv, options.rounds)


if __name__ == "__main__":
    main()
