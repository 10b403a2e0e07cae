"""Bring the wheels that only this machine has into the build context."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import Lock, Pin
from doctor.repair.locks.sources import is_local, local_path
from doctor.repair.locks.web import has_hash
from doctor.snapshot.packages import normalized


def portable(lock: Lock, find_links: Sequence[str]) -> tuple[Lock, list[Path]]:
    """Return the lock with no local path left in it, and the wheels to copy in their place."""
    local = [line for line in lock.options if line.partition(" ")[2].startswith("file:")]
    named = [*find_links, *(line.partition(" ")[2] for line in local)]
    available: dict[str, list[Path]] = {}
    for folder in map(local_path, filter(is_local, named)):
        # An index on disk has a folder for each package.
        for wheel in sorted([*folder.glob("*.whl"), *folder.glob("*/*.whl")]):
            available.setdefault(normalized(wheel.name.partition("-")[0]), []).append(wheel)
    wheels = {pin: _wheels_of(pin, available.get(pin.name, [])) for pin in lock.pins}
    pins = tuple(replace(pin, url="") if wheels[pin] else pin for pin in lock.pins)
    options = tuple(line for line in lock.options if line not in local)
    return replace(lock, pins=pins, options=options), [w for ws in wheels.values() for w in ws]


def _wheels_of(pin: Pin, candidates: list[Path]) -> list[Path]:
    if not pin.url.startswith("file:"):
        same = (wheel for wheel in candidates if f"-{pin.version}-" in wheel.name)
        return [wheel for wheel in same if has_hash(wheel, pin.hashes)]
    wheel = local_path(pin.url)
    if not (wheel.is_file() and has_hash(wheel, pin.hashes)):
        raise RepairError(f"{wheel} is missing, or does not have the hash that the lock demands")
    return [wheel]
