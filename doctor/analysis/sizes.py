"""Bytes in words."""

MIB, GIB = 1 << 20, 1 << 30


def amount(size: int) -> str:
    return f"{size // MIB} MiB" if size < GIB else f"{(size + GIB // 2) // GIB} GiB"
