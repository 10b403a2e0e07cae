"""The loader's cache, `/etc/ld.so.cache`.

Source: glibc 2.36, `sysdeps/generic/dl-cache.h` for the layouts and `elf/dl-cache.c` for their use.
"""

import os
import struct
from collections.abc import Sequence

_OLD_MAGIC, _MAGIC = b"ld.so-1.7.0", b"glibc-ld.so.cache1.1"
_OLD_HEADER, _HEADER = struct.Struct("<12xI"), struct.Struct("<20xI4xB19x")
_OLD_ENTRY, _ENTRY = struct.Struct("<III"), struct.Struct("<III4xQ")
_BYTE_ORDER, _LITTLE_ENDIAN = 3, 2
# By `e_machine`, the `_DL_CACHE_DEFAULT_ID` of x86-64 and AArch64: their loaders take no other.
_OWN_KIND = {62: 0x0303, 183: 0x0A03}
_NAME_MAX, _PATH_MAX = 255, 4096
MAX_ENTRIES, _MOST_OF_A_NAME = 200_000, 1000


class LoaderCache:
    """Library names to paths. A damaged cache reads as empty, as it does for the loader."""

    def __init__(self, data: bytes = b"") -> None:
        try:
            self._strings, table = _table(data)
        except (struct.error, ValueError):
            self._strings, table = b"", []
        self._entries: dict[bytes, list[tuple[int, int, int]]] = {}
        for kind, key, value, capabilities in table:
            if name := self._string(key, _NAME_MAX):
                self._entries.setdefault(name, []).append((kind, value, capabilities))

    def paths(self, name: str, hwcaps: Sequence[str] = (), machine: int = 0) -> list[str]:
        """Where `name` is, best first. The loader tries only the first.

        Builds for another ELF `machine`, or for a CPU level outside `hwcaps`, are left out.
        """
        ranked = []
        for kind, value, capabilities in self._entries.get(os.fsencode(name), [])[:_MOST_OF_A_NAME]:
            path = os.fsdecode(self._string(value, _PATH_MAX))
            if not path or kind != _OWN_KIND.get(machine, kind):
                continue
            level = os.path.basename(os.path.dirname(path))
            if not capabilities:
                ranked.append((len(hwcaps), path))
            elif level in hwcaps:
                ranked.append((hwcaps.index(level), path))
        return [path for _, path in sorted(ranked, key=lambda entry: entry[0])]

    def _string(self, start: int, longest: int) -> bytes:
        end = self._strings.find(b"\0", start, start + longest + 1)
        return self._strings[start:end] if end > 0 else b""


def _table(data: bytes) -> tuple[bytes, list[tuple[int, ...]]]:
    """What the entries' offsets point into, and the entries."""
    if data.startswith(_OLD_MAGIC):
        (count,) = _OLD_HEADER.unpack_from(data)
        end = _OLD_HEADER.size + count * _OLD_ENTRY.size
        # Before glibc 2.32 this table came first; the new one follows, aligned, if there is one.
        if not data.startswith(_MAGIC, aligned := (end + 7) & ~7):
            old = _rows(data, _OLD_HEADER.size, count, _OLD_ENTRY)
            return data[end:], [(*entry, 0) for entry in old]
        data = data[aligned:]
    count, flags = _HEADER.unpack_from(data)
    if not data.startswith(_MAGIC) or (flags and flags & _BYTE_ORDER != _LITTLE_ENDIAN):
        raise ValueError("not a cache of this machine")
    return data, _rows(data, _HEADER.size, count, _ENTRY)


def _rows(data: bytes, start: int, count: int, row: struct.Struct) -> list[tuple[int, ...]]:
    end = start + count * row.size
    if count > MAX_ENTRIES or end > len(data):
        raise ValueError("too many entries")
    return list(row.iter_unpack(data[start:end]))
