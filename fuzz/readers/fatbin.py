"""The fat binary reader. An input that is no ELF file becomes the GPU code of a sound one."""

import struct
from collections.abc import Iterator
from pathlib import Path
from random import Random

import msgspec

from doctor.collect.native.kernels import read_kernel_file
from doctor.snapshot.kernels import KernelFile
from fuzz.binary import as_file, with_odd_fields
from tests.support.fat import fat_binary

MAX_SIZE = 1 << 14
_PIECES = (
    fat_binary("80"),
    fat_binary("75", "90a", "100f", "80 ptx 8.4"),
    fat_binary("120 ptx 9.2"),
    fat_binary(),
    bytes(8),
    bytes(4095),
)


def seeds(folder: Path) -> Iterator[bytes]:
    for code in (*_PIECES, b"".join(_PIECES[:5] * 2)):
        yield from (code, in_an_elf_file(code))


def mutate(data: bytes, random: Random) -> bytes:
    if random.random() < 0.1:
        return data + random.choice(_PIECES)
    # A sound ELF file covers nothing that its bare code does not, so the corpus keeps none.
    wrapped = random.random() < 0.2 and not data.startswith(b"\x7fELF")
    return with_odd_fields(in_an_elf_file(data) if wrapped else data, random)


def exercise(data: bytes) -> None:
    with as_file(data if data.startswith(b"\x7fELF") else in_an_elf_file(data)) as path:
        found = read_kernel_file("vllm", path)
    assert not (found.unreadable and found.sets)
    # Whatever is read must also open again from a saved snapshot.
    assert msgspec.convert(msgspec.to_builtins(found), KernelFile) == found


def in_an_elf_file(code: bytes) -> bytes:
    """A header, one segment, two sections, their names, and then the code."""
    names = b"\0.nv_fatbin\0".ljust(16, b"\0")
    names_at = 64 + 56 + 2 * 64
    header = struct.pack(
        "<4sBBB9xHHI8xQQ4xHHHHHH", b"\x7fELF", 2, 1, 1, 3, 62, 1, 64, 120, 64, 56, 1, 64, 2, 0
    )
    segment = struct.pack("<I28xQ16x", 1, names_at)
    section = struct.Struct("<I20xQQ24x").pack
    sections = section(0, names_at, len(names)) + section(1, names_at + len(names), len(code))
    return header + segment + sections + names + code
