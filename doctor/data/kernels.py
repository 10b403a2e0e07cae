"""Which GPU code runs where, and what vLLM uses it for. Last reviewed 2026-12-25."""

from msgspec import Struct

CUDA_OF_PTX = {
    **{(7, minor): (11, minor) for minor in range(9)},
    **{(8, minor): (12, minor) for minor in range(6)},
    (8, 6): (12, 7),
    (8, 7): (12, 8),
    (8, 8): (12, 9),
    (9, 0): (13, 0),
    (9, 1): (13, 1),
    (9, 2): (13, 2),
}
"""The first CUDA whose driver compiles each version of PTX.

https://docs.nvidia.com/cuda/parallel-thread-execution/#release-notes
"""

DRIVER_BRANCH_OF_CUDA = {
    (11, 8): 520,
    (12, 0): 525,
    (12, 1): 530,
    (12, 2): 535,
    (12, 3): 545,
    (12, 4): 550,
    (12, 5): 555,
    (12, 6): 560,
    (12, 8): 570,
    (12, 9): 575,
    (13, 0): 580,
    (13, 1): 590,
    (13, 2): 595,
}
"""From the CUDA toolkit's release notes, and `cuDriverGetVersion` of libcuda 575 and 595."""

RENAMED = {(10, 1): (11, 0)}
JETSON = {(5, 3), (6, 2), (7, 2), (8, 7)}
"""Machine code for these runs on no other GPU. Both are from `DEVICE_REQUIREMENT` in torch 2.14,
`torch/cuda/__init__.py`."""

NVCC_DEFAULTS = ("52", "75")
"""What nvcc 12 and 13 compile for, as machine code and PTX, when they are given no target."""


class Purpose(Struct, frozen=True):
    """What vLLM uses a file's kernels for, and on which GPU generations."""

    words: str
    vital_on: tuple[int, ...] | None = ()
    """The major capabilities on which every model needs it; None for all."""
    used_on: tuple[int, ...] | None = None
    """Those on which any model can need it."""
    is_attention: bool = False


_CORE = Purpose("vLLM's core kernels", vital_on=None)
MOE_KERNELS = Purpose("mixture-of-experts models")
PURPOSES = {
    ("torch", "libtorch_cuda"): Purpose("every tensor operation", vital_on=None),
    ("vllm", "_C"): _CORE,
    ("vllm", "_C_stable_libtorch"): _CORE,
    ("vllm", "_moe_C"): MOE_KERNELS,
    ("vllm", "_moe_C_stable_libtorch"): MOE_KERNELS,
    ("vllm", "_vllm_fa2_C"): Purpose("FlashAttention 2", (8, 12), (8, 9, 10, 11, 12), True),
    ("vllm", "_vllm_fa3_C"): Purpose("FlashAttention 3", (9,), (9,), True),
    ("xformers", "_C"): Purpose("xFormers attention", (7,), is_attention=True),
}
"""By package and module. From the choice of attention in `vllm/platforms/cuda.py` and
`get_flash_attn_version`, in 0.8.5.post1 and 0.35.0."""

XFORMERS_BY_DEFAULT = "<0.10.2.dev0"
"""The releases that take xFormers attention on a GPU before Ampere. From `vllm/platforms/cuda.py`
in 0.10.2, 0.11.0 and 0.11.2, which take FlexAttention or Triton there."""
