"""A file that is read piece by piece, as if it were mapped."""

import os
import weakref

_STEP = 256


class Unmapped:
    """As much of `mmap` as the headers need. For a few pieces, reading costs less than mapping."""

    def __init__(self, descriptor: int, size: int) -> None:
        """It keeps a descriptor of its own, as a mapping does."""
        self._descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor)
        self._size = size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        return os.pread(self._descriptor, stop - start, start) if stop > start else b""

    def find(self, byte: bytes, start: int, stop: int) -> int:
        step = _STEP
        while piece := self[start : min(start + step, stop)]:
            if (found := piece.find(byte)) >= 0:
                return start + found
            start, step = start + len(piece), min(step * 16, 1 << 20)
        return -1
