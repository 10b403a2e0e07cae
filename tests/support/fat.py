"""Write fat binaries with no code in them. `tests/real` holds the layout against nvcc's."""

import struct

_SUFFIX_FLAGS = {"a": 0x100000, "f": 0x200000}


def fat_binary(*targets):
    """Each target is `90a` for machine code, or `80 ptx 9.2`."""
    entries = b""
    for target in targets:
        arch, _, version = target.partition(" ptx ")
        major, minor = map(int, (version or "1.7").split("."))
        number, flags = int(arch.rstrip("af")), _SUFFIX_FLAGS.get(arch[-1], 0)
        header = struct.pack(
            "<H2xIQ8xHHI8xQ", 1 if version else 2, 64, 8, minor, major, number, flags
        )
        entries += header.ljust(64, b"\0") + b"no code."
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def section(data):
    """C source that puts `data` where nvcc does."""
    place = '__attribute__((section(".nv_fatbin"), used))'
    return f"{place} static const unsigned char code[] = {{{','.join(map(str, data))}}};"
