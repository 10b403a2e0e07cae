"""Fetch a lock's wheels into a folder, for a machine with no network."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import Lock, Pin
from doctor.repair.locks.reading import PylockFile, file_name
from doctor.repair.locks.resolver import Resolver, address_of, widest
from doctor.repair.locks.web import Web, has_hash

_AT_ONCE = 4


def fill(folder: Path, lock: Lock, resolver: Resolver, say: Callable[[str], object]) -> Lock:
    """Returns the lock with no addresses left in it. A rerun fetches only what is missing."""
    by_name = [pin.strict for pin in lock.pins if not pin.url]
    listed = resolver.exactly([*lock.options, *by_name] if by_name else [])
    urls = {pin: pin.url or _locked_wheel(pin, listed[pin.name].files) for pin in lock.pins}
    folder.mkdir(parents=True, exist_ok=True)
    web = Web(resolver.uv.sources)

    def fetch(pin: Pin) -> str:
        wheel = folder / file_name(urls[pin])
        if not (wheel.is_file() and has_hash(wheel, pin.hashes)):
            web.download(urls[pin], wheel, pin.hashes)
        return wheel.name

    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for number, name in enumerate(pool.map(fetch, lock.pins), 1):
            say(f"[{number}/{len(lock.pins)}] {name}")
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return replace(lock, pins=tuple(replace(pin, url="") for pin in lock.pins), options=())


def _locked_wheel(pin: Pin, files: list[PylockFile]) -> str:
    locked = [file for file in files if set(file.digests) & set(pin.hashes)]
    if not locked:
        raise RepairError(
            f"the index has no wheel of {pin.name} {pin.version} with the lock's hash"
        )
    return address_of(widest(locked))
