"""The reader of the loader's cache, in its three layouts."""

import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from doctor.binaries.ldcache import LoaderCache
from fuzz.binary import with_odd_fields

MAX_SIZE = 1 << 16
mutate = with_odd_fields

_LEVELS = ("x86-64-v3", "x86-64-v2")
_LISTED = (
    (0x303, "/lib/glibc-hwcaps/x86-64-v2/liba.so.1", 1 << 62),
    (0x303, "/lib/glibc-hwcaps/x86-64-v4/liba.so.1", 1 << 62 | 1),
    (0x003, "/lib32/liba.so.1", 0),
    (0x303, "/lib/liba.so.1", 0),
    (0xA03, "/lib/libc.so.6", 0),
)


def seeds(folder: Path) -> Iterator[bytes]:
    yield from (new_cache(_LISTED), old_cache(_LISTED), old_cache(()) + new_cache(_LISTED))
    if (own := Path("/etc/ld.so.cache")).is_file():
        yield own.read_bytes()


def exercise(data: bytes) -> None:
    cache = LoaderCache(data)
    for name in ("liba.so.1", "libc.so.6", ""):
        every = cache.paths(name, _LEVELS)
        assert all(path and "\0" not in path and os.fsencode(path) in data for path in every)
        assert set(cache.paths(name, machine=62)) <= set(every)


def new_cache(listed: Sequence[tuple[int, str, int]]) -> bytes:
    """Each entry has its kind, its path and its hardware capabilities."""
    strings, offsets = _strings(listed, 48 + 24 * len(listed))
    header = struct.pack("<20sIIB19x", b"glibc-ld.so.cache1.1", len(listed), len(strings), 2)
    rows = (
        struct.pack("<III4xQ", kind, *at, capabilities)
        for (kind, _, capabilities), at in zip(listed, offsets, strict=True)
    )
    return header + b"".join(rows) + strings


def old_cache(listed: Sequence[tuple[int, str, int]]) -> bytes:
    strings, offsets = _strings(listed, 0)
    rows = (struct.pack("<III", entry[0], *at) for entry, at in zip(listed, offsets, strict=True))
    return struct.pack("<12sI", b"ld.so-1.7.0", len(listed)) + b"".join(rows) + strings


def _strings(
    listed: Sequence[tuple[int, str, int]], start: int
) -> tuple[bytes, list[tuple[int, int]]]:
    """With the offsets of each name and path. As ldconfig has it, a name is its path's end."""
    strings, offsets = b"", []
    for _, path, _ in listed:
        at = start + len(strings)
        offsets.append((at + path.rindex("/") + 1, at))
        strings += os.fsencode(path) + b"\0"
    return strings, offsets
