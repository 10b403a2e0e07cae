"""Read a file of settings that the user named, which may be a pipe, and may have no end."""

from __future__ import annotations

from pathlib import Path

from doctor.repair.errors import RepairError
from doctor.text import decode

MAX_BYTES = 16 << 20


def read_settings(path: Path) -> str:
    """Raises `OSError` if it cannot be read."""
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise RepairError(f"{path} is larger than the {MAX_BYTES >> 20} MiB limit")
    return decode(data)
