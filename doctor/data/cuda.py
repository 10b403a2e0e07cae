"""What each CUDA release needs of drivers and supports of GPUs. Last reviewed 2026-12-25."""

from doctor.data.usage import TORCH_FAMILY

LEAST_DRIVER_BRANCH = {11: 450, 12: 525, 13: 580}
"""Any runtime of a major version works from this branch on.

https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html
"""

LEAST_TOOLKIT = {
    (8, 9): (11, 8),
    (9, 0): (11, 8),
    (10, 0): (12, 8),
    (10, 3): (12, 9),
    (12, 0): (12, 8),
    (12, 1): (12, 9),
}
"""The first toolkit that targets a compute capability, from `ptxas --help` of 11.7, 11.8, 12.6,
12.8 and 12.9."""

OLDEST_CAPABILITY = {13: (7, 5)}
"""By CUDA major version, from `nvcc --list-gpu-arch` 13.0.88."""

BASE_IMAGE_BRANCHES = {
    (12, 4): (470, 525, 535),
    (12, 8): (470, 535, 550, 560, 565),
    (12, 9): (535, 550, 560, 565, 570),
    (13, 0): (535, 550, 565, 570, 575),
    (13, 2): (535, 570, 580, 590),
}
LAST_BASE_IMAGE_FOR_GEFORCE = (12, 4)
"""The older driver branches on which an `nvidia/cuda` image starts, for its forward-compatibility
libcuda. After 12.4, GeForce and TITAN are not among the brands. From `NVIDIA_REQUIRE_CUDA` in
public `docker inspect` output of those images."""


NVCC_ON_CONDA_FORGE = ((12, 4), (12, 6), (12, 8), (12, 9))
"""The CUDA versions that a torch on the default index, or a build of vLLM, brings."""
FIRST_NVCC_WHEEL = (13, 0)
"""Before it, nvidia-cuda-nvcc holds only ptxas."""

RECOMMENDED_PYTHON = "3.12"

DEFAULT_BUILDS = {
    "torch": {">=2.5,<2.11": 12, ">=2.11,<2.15": 13},
    "torchaudio": {">=2.5,<2.11": 12, ">=2.11,<2.12": 13},
    "torchcodec": {">=0.14,<1.1": 13},
    "torchvision": {">=0.20,<0.26": 12, ">=0.26,<0.30": 13},
}
"""By range of releases, the major CUDA version of the default index's wheels, which have no local
tag. From the libcudart that the wheels link on both sides of each change. torchcodec 0.11.1 and
0.13.0 link none."""

ON_PYTORCHS_INDEX = (*TORCH_FAMILY, "xformers")
"""It has a build of these for each CUDA version. For xFormers, see "Installing" in its README."""

FIRST_ARM_TORCH_WITH_CUDA = "2.11"
"""On the default index. The aarch64 wheel of 2.10.0 has `cuda = None` in `torch/version.py`, and
no earlier one requires a CUDA library."""

RUNTIMES = ("nvidia-cuda-runtime", "nvidia-cuda-runtime-cu12", "nvidia-cuda-runtime-cu11")
BINDINGS = ("cuda-bindings", "cuda-python")
"""Their major version is CUDA's, and 13 needs driver 580. Source: "Support Policy" and
"Installation" in the manual of cuda.bindings."""

SAME_FILES_FOR_EACH_CUDA = ("nvidia-cudnn", "nvidia-nccl")
"""The `-cu12` and `-cu13` wheels of each install into one folder. From their RECORDs."""
