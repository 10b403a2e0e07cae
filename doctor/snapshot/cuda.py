"""The three CUDA versions that get confused, as three types."""

import re
from typing import NewType

DriverCuda = NewType("DriverCuda", tuple[int, int])
"""The newest CUDA that the driver implements: the figure in nvidia-smi's corner."""
RuntimeCuda = NewType("RuntimeCuda", tuple[int, int])
"""The CUDA that torch was built with and loads."""
ToolkitCuda = NewType("ToolkitCuda", tuple[int, int])
"""The CUDA of an nvcc."""


def major_minor(text: str) -> tuple[int, int] | None:
    """Return `(12, 4)` for text that starts with `12.4`, or else None."""
    found = re.match(r"(\d{1,6})\.(\d{1,6})", text)
    return (int(found[1]), int(found[2])) if found else None


def from_number(number: int) -> tuple[int, int]:
    """NVML and CUDA's headers write 12.4 as 12040."""
    return number // 1000, number % 1000 // 10


def dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"
