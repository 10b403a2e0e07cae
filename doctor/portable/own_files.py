"""The doctor's own files, and the pins of what it depends on."""

from collections.abc import Iterator
from pathlib import Path

import doctor
from doctor.repair.locks.lock import Lock, as_requirements
from doctor.repair.locks.requirements import parse_requirements
from doctor.repair.stacks.shipped import shipped_lock, shipped_names

_PACKAGE = Path(doctor.__file__).parent
_SOURCE_SUFFIXES = (".py", ".json", ".gz", ".txt", ".sh", ".in", ".typed")
_PINS = _PACKAGE / "image/inside/doctor.txt"


def source_files() -> Iterator[tuple[str, bytes]]:
    """Yield each file of the package. No index has it: its name there is another project's."""
    for path in sorted(_PACKAGE.rglob("*")):
        name = path.relative_to(_PACKAGE)
        if path.suffix in _SOURCE_SUFFIXES and name.parts[0] != "lockfiles" and path.is_file():
            yield f"doctor/{name.as_posix()}", path.read_bytes()


def lock_files() -> Iterator[tuple[str, bytes]]:
    """Yield the shipped locks, where an installed doctor has them."""
    for shipped in shipped_names():
        yield f"doctor/lockfiles/{shipped}.txt", as_requirements(shipped_lock(shipped)).encode()


def pinned_dependencies() -> Lock:
    """Return the doctor's dependencies for every platform, with their markers and hashes."""
    return parse_requirements(_PINS.read_text(), _PINS.parent)
