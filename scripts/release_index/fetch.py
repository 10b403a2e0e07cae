"""Fetch the parts of a release that the index is made from."""

import io
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from urllib.request import Request, urlopen

from make_releases import UV, newest, platform
from msgspec import toml

from doctor.repair.locks.resolver import address_of

_DOCKERFILES = ("Dockerfile", "docker/Dockerfile")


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


def fetched(version: str, folder: Path) -> Path:
    """Return a folder with the wheel's Python files and metadata, and any `Dockerfile`."""
    root = folder / version
    if not (root / "METADATA").exists():
        print(f"fetching {version}", file=sys.stderr)
        file = RemoteFile(address_of(newest(f"vllm=={version}").files[0]))
        with zipfile.ZipFile(io.BufferedReader(file, 2 << 20)) as wheel:
            names = wheel.namelist()
            wheel.extractall(root, (name for name in names if name.endswith(".py")))
            # Of a compiled module, only that it exists is of use.
            for name in (n for n in names if n.endswith(".so") and ".." not in n):
                (root / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
                (root / name.lstrip("/")).touch()
            metadata = wheel.read(next(n for n in names if n.endswith(".dist-info/METADATA")))
        dockerfiles = (file.read() for name, file in source_files(version) if name in _DOCKERFILES)
        (root / "Dockerfile").write_bytes(next(dockerfiles, b""))
        (root / "METADATA").write_bytes(metadata)
    return root


def source_files(version: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield each file of the source distribution, by its path there. A few releases have none."""
    flags = [flag for flag in platform("3.12") if not flag.startswith("--only-binary")]
    command = ("pip", "compile", "-", "--format=pylock.toml", *flags)
    lock = toml.decode(UV.ask("find the sources", *command, stdin=f"vllm=={version}"))
    if (sdist := lock["packages"][0].get("sdist")) is None:
        return
    with (
        urlopen(sdist["url"], timeout=120) as answer,
        tarfile.open(None, "r|gz", answer) as archive,
    ):
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.name.partition("/")[2], file
