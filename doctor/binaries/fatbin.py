"""Which GPUs the fat binaries in a shared object have code for.

nvcc makes one fat binary for each source file. Only their headers are read, so nothing is
decompressed. NVIDIA does not publish the layout: it is as observed in the output of nvcc 12.4
to 13.2, and the tests compare it with what nvcc was asked for and with `cuobjdump`.
"""

import os
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from doctor.binaries.elf import ElfError, section_span

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _MACHINE_CODE = 1, 2
_ARCH_ONLY, _FAMILY_ONLY = 0x100000, 0x200000
_MAX_PADDING = 4096
_Entry = tuple[int, int, int, int, int]


class FatBinary(NamedTuple):
    """The architectures that one source file was compiled for."""

    machine_code: frozenset[str]
    """Architectures as nvcc names them after `sm_`: `80`, `90a`, `100f`."""
    ptx: frozenset[tuple[str, tuple[int, int]]]
    """Each architecture with the version of the PTX language."""


def read_fat_binaries(path: str) -> list[FatBinary]:
    """Return the fat binaries in a shared object, if any. Raises `OSError` or `ElfError`."""
    span = section_span(path, ".nv_fatbin")
    if span is None:
        return []
    # Not the mapping: each header would pull its neighbours into memory.
    with open(path, "rb", buffering=0) as file:
        if sum(span) > os.fstat(file.fileno()).st_size:
            raise ElfError(path, "corrupt section table")
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        try:
            listed = _entries(file.fileno(), list(_containers(file.fileno(), span[0], sum(span))))
        except (struct.error, ValueError):
            raise ElfError(path, "its GPU code is corrupt, or in a newer format") from None
    described = (_described(tuple(entries)) for entries in listed)
    return [each for each in described if each.machine_code or each.ptx]


def _containers(file: int, position: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield where the entries of each fat binary start and end."""
    while end - position >= _CONTAINER.size:
        magic, header, size = _CONTAINER.unpack(os.pread(file, _CONTAINER.size, position))
        if magic != _MAGIC:
            position += _padding(file, position, end)
            continue
        start = position + header
        position = start + size
        if header < _CONTAINER.size or position > end:
            raise ValueError
        yield start, position


def _padding(file: int, position: int, end: int) -> int:
    data = os.pread(file, min(_MAX_PADDING, end - position), position)
    zeros = len(data) - len(data.lstrip(b"\0"))
    if zeros in (0, _MAX_PADDING):
        raise ValueError
    return zeros


def _entries(file: int, spans: list[tuple[int, int]]) -> list[list[_Entry]]:
    """Read the next entry of every fat binary in each round.

    An entry tells where the next one is. Asking for a whole round ahead lets a cold disk or a file
    server work on hundreds of reads at once.
    """
    found: list[list[_Entry]] = [[] for _ in spans]
    unpack, length, read = _ENTRY.unpack, _ENTRY.size, os.pread
    pending = [
        (*span, entries) for span, entries in zip(spans, found, strict=True) if span[0] < span[1]
    ]
    while pending:
        this_round, pending = pending, []
        for position, end, entries in this_round:
            kind, header, size, minor, major, arch, flags = unpack(read(file, length, position))
            position += header + size
            if header < length or position > end:
                raise ValueError
            entries.append((kind, major, minor, arch, flags))
            if position < end:
                os.posix_fadvise(file, position, length, os.POSIX_FADV_WILLNEED)
                pending.append((position, end, entries))
    return found


@lru_cache(maxsize=256)
def _described(entries: tuple[_Entry, ...]) -> FatBinary:
    """Most of a file's fat binaries are alike."""
    machine_code, ptx = set(), set()
    for kind, major, minor, arch, flags in entries:
        name = f"{arch}{'a' if flags & _ARCH_ONLY else 'f' if flags & _FAMILY_ONLY else ''}"
        if kind == _MACHINE_CODE:
            machine_code.add(name)
        elif kind == _PTX:
            ptx.add((name, (major, minor)))
    return FatBinary(frozenset(machine_code), frozenset(ptx))
