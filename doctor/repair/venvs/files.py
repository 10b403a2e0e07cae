"""Writes that leave a file whole, and leave its other hard links alone."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_WORTH_SHARING = 1 << 20


def replace_file(path: Path, data: bytes, *, durable: bool = False) -> None:
    with replacing(path) as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
        with suppress(FileNotFoundError):
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def duplicate(source: Path, destination: Path) -> None:
    """Small files are copied: editing one in the new venv must not change the kept one."""
    status = source.lstat()
    destination.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISDIR(status.st_mode):
        destination.mkdir(exist_ok=True)
        for child in source.iterdir():
            if child.name != "__pycache__":
                duplicate(child, destination / child.name)
        shutil.copymode(source, destination)
    elif stat.S_ISLNK(status.st_mode) or stat.S_ISREG(status.st_mode):
        with suppress(OSError):
            if status.st_size >= _WORTH_SHARING:
                return os.link(source, destination)
        shutil.copy2(source, destination, follow_symlinks=False)
    return None


def remove_tree(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # A folder that was carried over may be read-only.
        for parent, _, _ in os.walk(folder):
            os.chmod(parent, 0o700)
        shutil.rmtree(folder)
