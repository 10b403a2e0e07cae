"""Fetch a lock's wheels into a folder, for a machine with no network."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from doctor.repair.errors import NoLockedWheel
from doctor.repair.locks.lock import NO_BINARY, Lock, Pin, file_name
from doctor.repair.locks.pylock import LockedPackage, hashes_of
from doctor.repair.locks.resolver import Resolver, address_of, most_compatible
from doctor.repair.locks.web import Web, has_hash

LOCK = "requirements.txt"
_AT_ONCE = 4


def fill(folder: Path, lock: Lock, resolver: Resolver, say: Callable[[str], object]) -> Lock:
    """Fetch the wheels that `folder` lacks, and return the lock with no addresses left in it."""
    by_name = [pin.strict for pin in lock.pins if not pin.url]
    resolver = resolver._replace(from_source=lock.from_source)
    listed = resolver.find_wheels([*lock.options, *by_name] if by_name else [])
    urls = {pin: pin.url or _locked_wheel(pin, listed[pin.name]) for pin in lock.pins}
    folder.mkdir(parents=True, exist_ok=True)
    web = Web(resolver.uv.sources)

    def fetch(pin: Pin) -> str:
        wheel = folder / file_name(urls[pin])
        if wheel.is_file() and has_hash(wheel, pin.hashes):
            return wheel.name
        kept = web.download(urls[pin], wheel, pin.hashes)
        return f"{wheel.name}; the earlier file is kept as {kept.name}" if kept else wheel.name

    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for number, name in enumerate(pool.map(fetch, lock.pins), 1):
            say(f"[{number}/{len(lock.pins)}] {name}")
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    options = tuple(option for option in lock.options if option.startswith(NO_BINARY))
    return replace(lock, pins=tuple(replace(pin, url="") for pin in lock.pins), options=options)


def _locked_wheel(pin: Pin, package: LockedPackage) -> str:
    locked = [file for file in package.files if set(hashes_of(file)) & set(pin.hashes)]
    if not locked:
        raise NoLockedWheel(pin.name, pin.version)
    return address_of(most_compatible(locked))
