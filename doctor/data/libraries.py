"""Who provides which shared library and symbol.

Source: the dynamic sections of the torch 2.6.0 and 2.14.0 wheels and of the NVIDIA wheels that
they require.
"""

import re
from collections.abc import Mapping

LIBCUDA, LIBNVML = "libcuda.so.1", "libnvidia-ml.so.1"
COMPATIBILITY_SWITCH = "VLLM_ENABLE_CUDA_COMPATIBILITY"

_DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-")
_TORCH_LIBRARIES = ("libtorch.so", "libtorch_", "libc10.so", "libc10_", "libshm.so")
_CUDA_LIBRARIES = (
    "libcublas",
    "libcudart",
    "libcudnn",
    "libcufft",
    "libcufile",
    "libcupti",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libnccl",
    "libnpp",
    "libnvJitLink",
    "libnvjpeg",
    "libnvrtc",
    "libnvshmem",
    "libnvToolsExt",
)
# Media back ends that torchaudio and torchcodec try and do without.
_OPTIONAL_BACKENDS = ("libav", "libheif", "libsox", "libswresample", "libswscale")

# Longer prefixes first. Most NVIDIA symbols carry a version that names their library instead.
_SYMBOL_PREFIXES = (
    (r"p?nccl[A-Z]", "libnccl.so"),
    (r"nvshmem", "libnvshmem_host.so"),
    (r"cudnn[A-Z]", "libcudnn.so"),
    (r"cusparseLt", "libcusparseLt.so"),
    (r"cuFile", "libcufile.so"),
    (r"cupti[A-Z]", "libcupti.so"),
    (r"_{0,2}cuda[A-Z]", "libcudart.so"),
    (r"cu[A-Z]", "libcuda.so"),
)

TORCH_LAYOUT_CHANGES = ("2.9",)
"""Releases that changed what an extension hands torch to register its operators. Across one, every
symbol may resolve and loading still abort.

2.9 added `tokens_` to `ATen/core/boxing/KernelFunction.h`. Seen both ways, as `std::bad_alloc`:
vLLM 0.10.2 with torch 2.9.1, and 0.15.1 with 2.8.0.
"""

DEBIAN_PACKAGES = {
    "libgomp.so.1": "libgomp1",
    "libibverbs.so.1": "libibverbs1",
    "libnuma.so.1": "libnuma1",
    "libstdc++.so.6": "libstdc++6",
    "libgcc_s.so.1": "libgcc-s1",
    "libz.so.1": "zlib1g",
}
"""From Debian 12's package contents. Ubuntu uses the same names."""


def compatibility_is_on(env: Mapping[str, str]) -> bool:
    """Whether these variables make vLLM load a forward-compatibility libcuda."""
    return env.get(COMPATIBILITY_SWITCH, "").strip().lower() in ("1", "true")


def is_driver_library(name: str) -> bool:
    return name.startswith(_DRIVER_LIBRARIES)


def is_torch_library(name: str) -> bool:
    return name.startswith(_TORCH_LIBRARIES)


def is_cuda_library(name: str) -> bool:
    return name.startswith(_CUDA_LIBRARIES)


def is_optional_backend(name: str) -> bool:
    """Whether a companion merely tries this library, and works without it."""
    return name.startswith(_OPTIONAL_BACKENDS)


def is_torch_symbol(demangled: str) -> bool:
    return bool(re.search(r"\b(?:c10d?|at|torch|caffe2)::|^(?:aoti_torch_|torch_|THP)", demangled))


def library_for_symbol(name: str) -> str | None:
    """The start of the name of the NVIDIA library that defines such symbols."""
    return next((library for prefix, library in _SYMBOL_PREFIXES if re.match(prefix, name)), None)
