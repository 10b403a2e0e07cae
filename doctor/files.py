"""Small reads from a file system that may be in any state."""

import errno
import os
import stat
from collections.abc import Iterator, Mapping

_MAX_BYTES = 64 << 20


def read_bytes(path: str, at_most: int = _MAX_BYTES) -> bytes:
    """Read a file. Raises `OSError` for anything but a regular file of reasonable size."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        if status.st_size > _MAX_BYTES:
            raise OSError(errno.EFBIG, f"Larger than {_MAX_BYTES >> 20} MiB", path)
        # Files in /proc report a size of 0.
        return os.read(descriptor, min(status.st_size or 1 << 16, at_most))
    finally:
        os.close(descriptor)


def read_text(path: str, at_most: int = _MAX_BYTES) -> str:
    """The file's text, or nothing if it cannot be read."""
    try:
        return os.fsdecode(read_bytes(path, at_most).removeprefix(b"\xef\xbb\xbf"))
    except OSError:
        return ""


def list_folder(path: str) -> list[str]:
    """Return the sorted names in a folder, or none if it cannot be listed."""
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def on_path(program: str, env: Mapping[str, str], cwd: str) -> Iterator[str]:
    """Every `program` on the PATH of `env`, in order."""
    for folder in env.get("PATH", os.defpath).split(":"):
        path = os.path.normpath(os.path.join(cwd, folder, program))
        if os.path.isfile(path) and os.access(path, os.X_OK):
            yield path
