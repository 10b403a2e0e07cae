"""What conda has installed in an environment. Each package has a record in `conda-meta`."""

from functools import cache
from pathlib import Path

from msgspec import DecodeError, Struct, json

from doctor.files import read_bytes
from doctor.repair.errors import RepairError


class _Record(Struct):
    files: list[str] = []


@cache
def files_of_conda(prefix: Path) -> frozenset[str]:
    """Return their absolute paths. A package's `INSTALLER` may name the tool that built it."""
    files: set[str] = set()
    for record in prefix.glob("conda-meta/*.json"):
        try:
            listed = json.decode(read_bytes(str(record)), type=_Record).files
        except DecodeError as error:
            raise RepairError(
                f"{record} is damaged, so what conda owns is not known: {error}"
            ) from None
        files.update(f"{prefix}/{name}" for name in listed)
    return frozenset(files)
