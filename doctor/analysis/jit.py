"""Who would compile CUDA code at run time, and with which toolkit."""

from doctor.analysis.packages import installed
from doctor.snapshot.machine import Toolkit
from doctor.snapshot.model import Snapshot

# Triton is not among them: it brings its own assembler.
NVCC_USERS = {
    "flashinfer-python": "FlashInfer",
    "flashinfer": "FlashInfer",
    "deep-gemm": "DeepGEMM",
}


def nvcc_users(snapshot: Snapshot) -> list[str]:
    """The installed libraries that compile kernels with nvcc as vLLM runs."""
    users = {label for name, label in NVCC_USERS.items() if name in installed(snapshot)}
    vllm = snapshot.vllm.value
    if vllm and any("deep_gemm/" in path for path in vllm.extensions):
        users.add("DeepGEMM")
    return sorted(users)


def selected_toolkit(snapshot: Snapshot) -> Toolkit | None:
    """The CUDA toolkit that a just-in-time build would take, if it has an nvcc."""
    return next((t for t in snapshot.toolkits.require() if t.selected_by and t.nvcc), None)
