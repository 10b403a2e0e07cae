"""The numbers in torch's message for an allocation that failed, on CUDA and HIP alike."""

import re
from typing import NamedTuple

from doctor.analysis.logs.context import MatchContext

_SIZE = r"(\d{1,9}(?:\.\d+)?) ?(GiB|MiB|KiB|bytes)"
_PER_GIB = {"GiB": 1, "MiB": 1 << 10, "KiB": 1 << 20, "bytes": 1 << 30}
# NVIDIA's GB10 and Jetson, and AMD's Ryzen AI, have no memory of their own.
_UNIFIED = ("GB10", "DGX Spark", "sm_121", "Jetson", "NVIDIA Thor", "gfx115", "Strix", "Ryzen AI")


class Allocation(NamedTuple):
    """In GiB. None for what the message does not give."""

    wanted: float | None
    total: float | None
    free: float | None
    allocated: float | None
    cached: float | None
    """Reserved by torch, and not in use."""

    @property
    def outside_torch(self) -> float | None:
        if not self.total or self.free is None or self.allocated is None:
            return None
        return self.total - self.free - self.allocated - (self.cached or 0)

    @property
    def is_larger_than_the_gpu(self) -> bool:
        return bool(self.wanted and self.total and self.wanted > self.total)

    @property
    def is_fragmented(self) -> bool:
        return bool(self.wanted and self.cached and self.cached > max(self.wanted, 1))

    @property
    def fails_with_enough_free(self) -> bool:
        return bool(self.wanted and self.free and self.free > self.wanted + 1)


def allocation_in(ctx: MatchContext) -> Allocation:
    def gib(*patterns: str) -> float | None:
        found = next(filter(None, (re.search(p.format(_SIZE), ctx.text) for p in patterns)), None)
        return float(found[1]) / _PER_GIB[found[2]] if found else None

    # The second wording is that of torch before 2.1.
    return Allocation(
        gib("Tried to allocate {}"),
        gib("total capaci?ty of {}", "; {} total capacity"),
        gib("of which {} is free", "; {} free"),
        gib("allocated memory {} is allocated", "; {} already allocated"),
        gib("{} is reserved by PyTorch"),
    )


def has_unified_memory(ctx: MatchContext) -> bool:
    """By the GPU's name, or by a refusal with memory to spare, which the host's RAM explains."""
    names = " ".join(gpu.name for gpu in ctx.snapshot.gpus.value or ())
    named = ctx.log.has(*_UNIFIED) or any(name in names for name in _UNIFIED)
    return named or (ctx.says("HIP") and allocation_in(ctx).fails_with_enough_free)
