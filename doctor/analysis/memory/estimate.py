"""An estimate, with the least and the most that it may be."""

from __future__ import annotations

from msgspec import Struct

from doctor.analysis.sizes import GIB


class Estimate(Struct, frozen=True):
    """A quantity with the least and the most that it may be."""

    low: float = 0
    likely: float = 0
    high: float = 0

    @classmethod
    def exactly(cls, value: float) -> Estimate:
        return cls(value, value, value)

    def __add__(self, other: Estimate) -> Estimate:
        return Estimate(self.low + other.low, self.likely + other.likely, self.high + other.high)

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.low - other.high, self.likely - other.likely, self.high - other.low)

    def __mul__(self, factor: float) -> Estimate:
        return Estimate(self.low * factor, self.likely * factor, self.high * factor)

    def widened(self, below: float, above: float) -> Estimate:
        """Scale the lower and the upper bound by these factors."""
        return Estimate(self.low * below, self.likely, self.high * above)

    def at_most(self, other: Estimate) -> Estimate:
        return Estimate(*map(min, self.ends, other.ends))

    def at_least(self, floor: float) -> Estimate:
        return Estimate(*(max(value, floor) for value in self.ends))

    @property
    def ends(self) -> tuple[float, float, float]:
        """The low, likely and high values."""
        return self.low, self.likely, self.high

    def in_tokens(self) -> str:
        spread = f" ({self.low:,.0f} to {self.high:,.0f})"
        return f"{self.likely:,.0f} tokens" + spread * (self.low != self.high)

    def __str__(self) -> str:
        low, high = in_gib(self.low), in_gib(self.high)
        return f"{low} GiB" if low == high else f"{low} to {high} GiB"


def in_gib(size: float) -> str:
    return f"{size / GIB:.2f}" if abs(size) < 100 * GIB else f"{size / GIB:.0f}"
