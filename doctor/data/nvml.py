"""The numbers of `nvml.h` that rules and probes both read."""

# nvmlReturn_t
NOT_SUPPORTED = 3
NO_PERMISSION = 4
NOT_FOUND = 6
DRIVER_NOT_LOADED = 9
LIBRARY_NOT_FOUND = 12
GPU_IS_LOST = 15
RESET_REQUIRED = 16
VERSION_MISMATCH = 18

# nvmlComputeMode_t
PROHIBITED = 2
EXCLUSIVE_PROCESS = 3

# nvmlGpuFabricState_t
FABRIC_IN_PROGRESS = 2
FABRIC_COMPLETED = 3
FABRIC_WAITING = {1: "not started", FABRIC_IN_PROGRESS: "in progress"}
