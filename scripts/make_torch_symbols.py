"""Writes doctor/data/torch_symbols.json from the torch wheels on uv's index.

usage: .venv/bin/python scripts/make_torch_symbols.py [--afresh]

It reads the newest patch of each minor release: about 12 GB of downloads, one on disk at a time.
Nothing is read while the table has the newest torch that a vLLM pins.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from make_releases import unpacked

from doctor.analysis.stacks.table import table
from doctor.collect.logs.symbols import TABLE, digest

LIBRARIES = ("libc10.so", "libc10_cuda.so", "libtorch_cpu.so", "libtorch_cuda.so")
# What extensions call. The rest, autograd and the JIT above all, would multiply the table's size.
WANTED = re.compile(
    r"_Z(?:T[IV])?NK?(?:3c10|5torch(?:7Library|3jit\d+parseSchema)|6caffe28TypeMeta"
    r"|2at(?:4cuda|10TensorBase|4_ops\w+?4callE))"
)


def defined(minor: str) -> set[str]:
    with unpacked("torch", f"{minor}.*", python="3.11") as root:
        return {name for library in LIBRARIES for name in _exports(root / "torch/lib" / library)}


def _exports(path: Path) -> list[str]:
    with path.open("rb") as file:
        section = ELFFile(file).get_section_by_name(".dynsym")
        assert isinstance(section, SymbolTableSection)
        symbols = section.iter_symbols()
        return [s.name for s in symbols if s["st_shndx"] != "SHN_UNDEF" and WANTED.match(s.name)]


def main() -> None:
    newest = int(table().releases[-1].pins["torch"].split(".")[1])
    minors = [f"2.{minor}" for minor in range(newest + 1)]
    covered = " ".join(json.loads(Path(TABLE).read_text())).split()
    if minors[-1] in covered and "--afresh" not in sys.argv[1:]:
        return
    releases: dict[str, list[str]] = defaultdict(list)
    for minor in minors:
        if len(names := defined(minor)) < 1000:
            sys.exit(f"torch {minor} defines only {len(names)} of the symbols")
        for name in names:
            releases[name].append(minor)
    groups: dict[str, list[str]] = defaultdict(list)
    for name, having in releases.items():
        if having != minors:
            groups[" ".join(having)].append(digest(name))
    rows = {key: " ".join(sorted(digests)) for key, digests in sorted(groups.items())}
    Path(TABLE).write_text(json.dumps(rows, indent=0) + "\n")


if __name__ == "__main__":
    main()
