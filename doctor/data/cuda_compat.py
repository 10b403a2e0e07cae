"""NVIDIA's forward-compatibility packages on conda-forge, and the GPUs that they are for."""

import pkgutil
import re
from functools import cache

from msgspec import Struct, json

COMPAT = "cuda-compat"
"""Its folder in an environment, as in conda-forge's package."""
LICENCE = "the NVIDIA Driver License Agreement"
LICENCE_URL = "https://www.nvidia.com/en-us/drivers/nvidia-license/"
"""The packages hold its text, as `info/licenses/LICENSE`."""

DATA_CENTRE_GPU = re.compile(
    r"^Tesla |^(?:NVIDIA |GRID )?(?:[ABHL]|G[BH](?=\d{3}))\d+[A-Z]{0,2}\b|Server Edition"
)
"""By the names that NVML gives. Some workstation cards would do too, and are not offered it.

https://docs.nvidia.com/deploy/cuda-compatibility/forward-compatibility.html
"""


class CudaCompat(Struct, frozen=True):
    """One `cuda-compat-impl`. Its libcuda lists its CUDA and drivers in an ELF note."""

    version: str
    cuda: tuple[int, int]
    drivers: tuple[int, ...]
    """The branches of the kernel driver that it works with."""
    path: str
    """In the channel."""
    sha256: str


@cache
def compat_packages() -> tuple[CudaCompat, ...]:
    """Oldest CUDA first. They are for x86-64."""
    data = pkgutil.get_data(__name__, "cuda_compat.json") or b""
    return json.decode(data, type=tuple[CudaCompat, ...])
