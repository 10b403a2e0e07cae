"""Read the packages of a `pylock.toml`, with `packaging.pylock`.

Format: the `pylock.toml` specification at packaging.python.org.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin

from msgspec import DecodeError, convert, toml
from msgspec.structs import replace
from packaging.pylock import PackageArchive, PackageWheel, Pylock, PylockValidationError

from doctor.analysis.packages import parse_version
from doctor.repair.locks.lock import Pin, file_name
from doctor.repair.locks.requirements import HASH, InvalidLock, parse_pin, require_parsable
from doctor.snapshot.packages import normalized

LockedFile = PackageWheel | PackageArchive
_Table = dict[str, Any]


class LockedPackage(NamedTuple):
    """One package of a `pylock.toml`, with its wheels."""

    name: str
    version: str
    marker: str
    files: Sequence[LockedFile]
    is_archive: bool
    """It was asked for by its address, and not taken from an index."""


def parse_pylock(text: str, from_source: Collection[str] = ()) -> list[LockedPackage]:
    """The packages in `from_source` get their source distribution as their one file."""
    try:
        document = toml.decode(text)
        if not str(document.get("lock-version")).startswith("1."):
            raise InvalidLock("its lock-version is not 1")
        listed = convert(document.get("packages", []), list[_Table])
        packages = [_used_fields(package, from_source) for package in listed]
        lock = Pylock.from_dict({"lock-version": "1.0", "created-by": "", "packages": packages})
    except (DecodeError, PylockValidationError, RecursionError, TypeError, ValueError) as error:
        raise InvalidLock(f"it is not a valid pylock.toml: {error}".partition("\n")[0]) from None
    return [
        LockedPackage(
            package.name,
            str(package.version or ""),
            str(package.marker or ""),
            [package.archive] if package.archive else package.wheels or (),
            bool(package.archive),
        )
        for package in lock.packages
    ]


def hashes_of(file: LockedFile) -> list[str]:
    """Return those of a file's hashes that `--require-hashes` takes."""
    return list(filter(HASH.fullmatch, (f"{kind}:{value}" for kind, value in file.hashes.items())))


def pins_of(package: LockedPackage, lock: Path) -> Iterator[Pin]:
    """Yield a package's pins. Relative paths start at the folder of the file `lock`."""
    if not package.is_archive and "+" not in package.version:
        hashes = tuple(digest for file in package.files for digest in hashes_of(file))
        pin = parse_pin(f"{package.name}=={package.version}")
        yield replace(pin, hashes=hashes, marker=package.marker)
        return
    # A build such as 2.6.0+cu124 is on no common index, so its own address is kept.
    for file in package.files:
        url = file.url or urljoin(lock.as_uri(), file.path)
        name = file_name(url)
        conditions = [f"({package.marker})"] if package.marker else []
        if python := re.search(r"-cp3(\d+)-cp3", name):
            conditions.append(f'python_version == "3.{python[1]}"')
        if machine := re.search(r"_(x86_64|aarch64)\.whl$", name):
            conditions.append(f'platform_machine == "{machine[1]}"')
        is_free_threaded = re.search(r"-cp3\d+t-", name)
        if re.search(r"linux|-any\.whl$", name) and not is_free_threaded:
            pin = parse_pin(f"{package.name} @ {url}")
            yield replace(pin, hashes=tuple(hashes_of(file)), marker=" and ".join(conditions))


def _used_fields(package: _Table, from_source: Collection[str]) -> _Table:
    """Keep only what a pin needs, in a form that the library's strict validation accepts.

    A lock that breaks the specification elsewhere is still usable, such as one whose wheels lack a
    hash, or have file names that do not match their package's version.
    """
    name, version = normalized(package.get("name", "")), parse_version(package.get("version", ""))
    require_parsable(marker := package.get("marker", ""))

    def used(file: _Table) -> _Table:
        uploaded = file.get("upload-time")
        return file | {
            "name": f"{name.replace('-', '_')}-{version or 0}-py3-none-any.whl",
            "path": file.get("path") or ".",
            "hashes": file.get("hashes") or {"none": ""},
            "upload-time": uploaded if isinstance(uploaded, datetime) else None,
            "subdirectory": None,
        }

    fields = {"name": name, "version": version and str(version), "marker": marker or None}
    if "archive" in package:
        return fields | {"archive": used(convert(package["archive"], _Table))}
    if name in from_source and "sdist" in package:
        return fields | {"wheels": [used(convert(package["sdist"], _Table))]}
    if not (wheels := convert(package.get("wheels", []), list[_Table])):
        raise InvalidLock(f"{name} has no wheel, and only wheels can be locked")
    return fields | {"wheels": list(map(used, wheels))}
