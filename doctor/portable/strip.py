"""Cut the debugging information off an extension module. No `strip` knows both processors."""

import struct

# e_phoff and e_phnum, and then p_offset and p_filesz (glibc 2.36, `elf/elf.h`).
_TABLE, _SEGMENT = struct.Struct("<32xQ16xH"), struct.Struct("<8xQ16xQ16x")


def stripped(library: bytes) -> bytes:
    """Keep the segments of a 64-bit ELF file, which are all that the loader reads."""
    table, count = _TABLE.unpack_from(library)
    table_end = table + count * _SEGMENT.size
    ends = map(sum, _SEGMENT.iter_unpack(library[table:table_end]))
    kept = bytearray(library[: max(table_end, *ends)])
    # e_shoff, and then e_shnum and e_shstrndx: there is no section table now.
    kept[40:48], kept[60:64] = bytes(8), bytes(4)
    return bytes(kept)
