"""Writes doctor/data/history.json: the releases that have each flag, model, parser and trait.

usage: .venv/bin/python scripts/make_history.py [FOLDER]

It reads the releases in releases.json. Only their Python files are fetched, by range requests.
FOLDER keeps those for the next run.
"""

import io
import json
import sys
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from make_releases import newest

from doctor.collect.capabilities.parser import read_parser
from doctor.collect.capabilities.support import read_support
from doctor.pysource.source import Package
from doctor.repair.locks.resolver import address_of
from doctor.repair.stacks.table import table

HISTORY = Path(__file__).parents[1] / "doctor/data/history.json"


class RemoteFile(io.RawIOBase):
    """A file on an HTTP server, of which only the parts that are read are fetched."""

    def __init__(self, url: str) -> None:
        self._url, self._position = url, 0
        with self._range(0, 1) as answer:
            self._size = int(answer.headers["Content-Range"].rpartition("/")[2])

    def _range(self, start: int, count: int) -> Any:
        request = Request(self._url, headers={"Range": f"bytes={start}-{start + count - 1}"})
        answer = urlopen(request, timeout=120)
        if answer.status != 206:
            sys.exit("the index does not answer range requests")
        return answer

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if count := min(len(buffer), self._size - self._position):
            with self._range(self._position, count) as answer:
                buffer[:count] = answer.read()
        self._position += count
        return count


def source_of(version: str, folder: Path) -> Package:
    root = folder / version
    if not (root / "ok").exists():
        print(f"fetching {version}", file=sys.stderr)
        file = RemoteFile(address_of(newest(f"vllm=={version}").files[0]))
        with zipfile.ZipFile(io.BufferedReader(file, 2 << 20)) as wheel:
            wheel.extractall(root, (name for name in wheel.namelist() if name.endswith(".py")))
        (root / "ok").touch()
    return Package(str(root / "vllm"))


def contents(version: str, vllm: Package) -> dict[str, Iterable[str]]:
    parser, support = read_parser(vllm).value, read_support(vllm, None, ())
    if not parser or parser.doubt:
        sys.exit(f"the parser of {version} could not be followed")
    found: dict[str, Iterable[str]] = {
        "architectures": support.architectures,
        "flags": [name for flag in parser.flags for name in (*flag.names, *flag.negations)],
        "quantizations": support.quantizations,
        "reasoning_parsers": support.reasoning_parsers,
        "tool_parsers": support.tool_parsers,
        "traits": [trait for trait, has_it in support.traits.items() if has_it],
    }
    if unread := [kind for kind, names in found.items() if not names]:
        sys.exit(f"the {unread[0]} of {version} could not be read")
    return found


def main(folder: Path) -> None:
    versions = [release.version for release in table().releases]
    spans: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for version in versions:
        for kind, names in contents(version, source_of(version, folder)).items():
            for name in names:
                spans[kind].setdefault(name, [version, version])[1] = version
    spans["releases"]["vllm"] = [versions[0], versions[-1]]
    text = json.dumps(spans, sort_keys=True, separators=(",", ":"))
    # A line for each name, so that a change can be read.
    HISTORY.write_text(text.replace("],", "],\n").replace("},", "},\n") + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
