"""Stand-ins for libcuda, NVML and `torch.cuda`."""

from __future__ import annotations

import contextlib
import ctypes
import os
import types
from typing import Any

from .. import hooks, stages

# By compute capability: threads and shared memory of a multiprocessor. Source: "Technical
# Specifications per Compute Capability" in the CUDA C++ Programming Guide.
_THREADS = {(7, 5): 1024, (8, 6): 1536, (8, 7): 1536, (8, 9): 1536, (12, 0): 1536, (12, 1): 1536}
_SHARED_KIB = {(7, 0): 96, (7, 5): 64, (8, 0): 164, (8, 7): 164, (9, 0): 228, (10, 0): 228}
# NVML tells neither. They only size buffers, so an H100's serve for all.
_MULTIPROCESSORS, _L2_BYTES = 132, 50 << 20
_MFD_CLOEXEC = 1


def install(gpus: list[dict[str, Any]], driver: str, libcuda: bytes) -> None:
    """Play `gpus`, and keep every library in this process from the real driver."""
    # The loader answers any later request for libcuda.so.1 with this one, by its soname.
    # conda-forge's Python is built against a glibc that is too old for `os.memfd_create`.
    library = ctypes.CDLL(None).memfd_create(b"libcuda.so.1", _MFD_CLOEXEC)
    os.write(library, libcuda)
    try:
        ctypes.CDLL(f"/proc/self/fd/{library}", os.RTLD_GLOBAL)
    except OSError as error:
        stages.doubt(f"the stand-in for libcuda does not load ({error})", *stages.ALL)
    # Python code sees no such variable. A child process, or a libcuda opened by path, sees no GPU.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.putenv("CUDA_VISIBLE_DEVICES", "")
    hooks.after_import("*pynvml", lambda module: _play_nvml(module, gpus, driver))
    # vLLM imports a model's module in another process only to keep CUDA from starting here.
    hooks.replace("vllm.*.registry", "_run_in_subprocess", lambda _: lambda function: function())
    hooks.after_import("torch", lambda torch: _play_cuda(torch, gpus))


def _play_nvml(nvml: Any, gpus: list[dict[str, Any]], driver: str) -> None:
    if not hasattr(nvml, "_nvmlGetFunctionPointer"):
        return

    def unsupported(_: str) -> None:
        raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)

    def memory(gpu: dict[str, Any], *_: object, **__: object) -> object:
        return types.SimpleNamespace(total=gpu["memory"], free=gpu["memory"], used=0, reserved=0)

    vars(nvml).update(
        _nvmlGetFunctionPointer=unsupported,
        nvmlInit=hooks.returning(),
        nvmlShutdown=hooks.returning(),
        nvmlSystemGetDriverVersion=hooks.returning(driver),
        nvmlDeviceGetCount=hooks.returning(len(gpus)),
        nvmlDeviceGetHandleByIndex=lambda index: gpus[index % len(gpus)],
        nvmlDeviceGetName=lambda gpu: gpu["name"],
        nvmlDeviceGetUUID=lambda gpu: gpu["uuid"],
        nvmlDeviceGetCudaComputeCapability=lambda gpu: tuple(gpu["capability"]),
        nvmlDeviceGetMemoryInfo=memory,
    )


class PlayedProperties:
    """What `torch.cuda.get_device_properties` returns."""

    def __init__(self, gpu: dict[str, Any]) -> None:
        capability = self.major, self.minor = tuple(gpu["capability"])
        self.name = self.gcnArchName = gpu["name"]
        self.uuid = gpu["uuid"][len("GPU-") :]
        self.total_memory = gpu["memory"]
        self.multi_processor_count, self.L2_cache_size = _MULTIPROCESSORS, _L2_BYTES
        self.warp_size, self.regs_per_multiprocessor = 32, 1 << 16
        self.max_threads_per_block, self.shared_memory_per_block = 1024, 48 << 10
        self.max_threads_per_multi_processor = _THREADS.get(capability, 2048)
        shared = _SHARED_KIB.get(capability) or _SHARED_KIB.get((self.major, 0), 100)
        if self.major == 8 and capability not in _SHARED_KIB:
            shared = 100
        self.shared_memory_per_multiprocessor = shared << 10
        self.shared_memory_per_block_optin = (shared - (self.major >= 8)) << 10
        self.is_integrated = self.is_multi_gpu_board = 0


class PlayedStream(contextlib.ContextDecorator):
    """A stream, an event or a choice of device. Nothing runs, so there is nothing to wait for."""

    cuda_stream = native_handle = stream_id = device_index = priority = 0

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __enter__(self) -> PlayedStream:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    record = wait = wait_event = wait_stream = synchronize = __init__
    query = hooks.returning(True)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -1


class _Zeros(dict):  # type: ignore[type-arg]
    def __missing__(self, _: str) -> int:
        return 0


def _play_cuda(torch: Any, gpus: list[dict[str, Any]]) -> None:
    def gpu_at(device: Any = None) -> dict[str, Any]:
        index = device if isinstance(device, int) else torch.device(device or "cuda").index
        return gpus[(index or 0) % len(gpus)]

    def memory(device: Any = None) -> tuple[int, int]:
        return gpu_at(device)["memory"], gpu_at(device)["memory"]

    def needs_cuda() -> None:
        raise stages.StandInLimit("vLLM starts CUDA there")

    constant = {
        "is_available is_initialized": True,
        "device_count _device_count_nvml": len(gpus),
        "current_device current_device_index current_device_idx": 0,
        "memory_allocated max_memory_allocated memory_reserved max_memory_reserved": 0,
        "memory_stats": _Zeros(),
        "current_stream default_stream stream": PlayedStream(),
        "is_current_stream_capturing": False,
        "graph_pool_handle": (0, 0),
        "current_accelerator": torch.device("cuda"),
        "init _lazy_call set_device set_device_index set_stream synchronize empty_cache "
        "reset_peak_memory_stats": None,
    }
    answers = {n: hooks.returning(v) for names, v in constant.items() for n in names.split()}
    answers.update(
        dict.fromkeys(("Stream", "Event", "device", "device_index"), PlayedStream),
        get_device_properties=lambda device=None: PlayedProperties(gpu_at(device)),
        mem_get_info=memory,
        get_memory_info=memory,
        _lazy_init=needs_cuda,
    )
    # Each answer is its own object: torch.compile keeps tables of these functions by identity.
    for module in (torch.cuda, torch.cuda.memory, getattr(torch, "accelerator", None)):
        for name in answers.keys() & set(dir(module)):
            setattr(module, name, _own_copy(answers[name], getattr(module, name)))
    for name in ("Stream", "Event"):
        hooks.after_import("vllm", lambda _, n=name: setattr(torch, n, PlayedStream))  # type: ignore[misc]
    torch.cuda.random._lazy_call = hooks.returning()
    torch.cuda.is_bf16_supported = hooks.returning(True)


def _own_copy(answer: Any, original: Any) -> Any:
    if isinstance(answer, type):
        return type(f"Played{original.__name__.title()}", (answer,), {})

    def played(*args: Any, **kwargs: Any) -> Any:
        return answer(*args, **kwargs)

    played.__name__ = played.__qualname__ = original.__name__
    return played
