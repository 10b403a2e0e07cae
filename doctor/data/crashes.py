"""How compiled code says that it has crashed, and what that means.

From signal(7), `cudaError_t` in the CUDA runtime's reference, cuBLAS's `cublasStatus_t`, and
NVIDIA's list of Xid errors.
"""

SIGNAL_MEANINGS = {
    "SIGSEGV": "compiled code used memory that is not its own",
    "SIGABRT": "compiled code stopped itself, at a failed check or an uncaught C++ exception",
    "SIGBUS": "a file or shared memory that it had mapped was not there to be read",
    "SIGILL": "compiled code has an instruction that this processor lacks, or is damaged",
    "SIGFPE": "compiled code divided a whole number by zero",
    "SIGTRAP": "compiled code stopped itself at a failed check",
}
ABORTS = (
    "terminate called",
    "LLVM ERROR:",
    "core dumped",
    "Fatal Python error",
    "double free or corruption",
    "free(): invalid",
    "corrupted size vs",
    "corrupted double-linked",
    "stack smashing detected",
    "Assertion `",
)
"""What glibc, the C++ runtime, LLVM and Python print before they call `abort`."""

_OUT_OF_BOUNDS = "it read or wrote outside its memory"
_ASSERTED = "one of its own checks failed, such as that of an index"
GPU_FAULTS = {
    "illegal memory access": _OUT_OF_BOUNDS,
    "cudaErrorIllegalAddress": _OUT_OF_BOUNDS,
    "CUDA_ERROR_ILLEGAL_ADDRESS": _OUT_OF_BOUNDS,
    "Memory access fault by GPU": _OUT_OF_BOUNDS,
    "MMU Fault": _OUT_OF_BOUNDS,
    "device-side assert": _ASSERTED,
    "], thread: [": _ASSERTED,
    "misaligned address": "it used an address that is not aligned",
    "an illegal instruction was": "it has an instruction that this GPU cannot run",
    "unspecified launch failure": "the GPU stopped it, and does not say why",
    "launch timed out": "it ran for longer than the display's watchdog allows",
    "invalid configuration argument": "it was started with sizes that the GPU does not take",
    "CUBLAS_STATUS_EXECUTION_FAILED": "cuBLAS could not run it, often after another's fault",
    "DEVICE_LOST": "the driver lost the device while it ran",
    "HSA_STATUS_ERROR": "AMD's runtime stopped its queue",
}
OTHER_GPU_ERRORS = (
    "CUDA error",
    "HIP error",
    "CUDA driver error",
    "Triton Error [",
    "CUDNN_STATUS_",
    "unhandled cuda error",
    "NVRM: Xid",
)
