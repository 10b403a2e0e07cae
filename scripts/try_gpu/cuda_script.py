"""What needs torch or CUDA. It runs in a `Session`, and answers with plain values."""

import ctypes
import importlib
import os
import platform
import socket
import sys
from typing import Any


def _mapped_files() -> list[str]:
    with open("/proc/self/maps") as maps:
        return sorted({line[line.index("/") :].rstrip() for line in maps if " /" in line})


def describe_build() -> dict[str, Any]:
    torch = importlib.import_module("torch")
    flags = torch._C._cuda_getArchFlags() if torch.version.cuda else None
    return {
        "python": platform.python_version(),
        "version": str(torch.__version__),
        "folder": os.path.dirname(str(torch.__file__)),
        "cuda": torch.version.cuda,
        "cxx11_abi": bool(torch.compiled_with_cxx11_abi()),
        "archs": (flags or "").split(),
        "mapped": _mapped_files(),
    }


def describe_gpus() -> dict[str, Any]:
    cuda = importlib.import_module("torch").cuda
    cuda.init()
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    numbers = range(cuda.device_count())
    devices = [
        {
            "name": device.name,
            "capability": (device.major, device.minor),
            "memory": device.total_memory,
            "uuid": f"GPU-{device.uuid}" if hasattr(device, "uuid") else None,
            "peers": [m for m in numbers if m != n and cuda.can_device_access_peer(n, m)],
        }
        for n, device in enumerate(map(cuda.get_device_properties, numbers))
    ]
    return {"driver_cuda": version.value, "devices": devices, "mapped": _mapped_files()}


def launch(library: str) -> int:
    """Return what `launch` of `kernel.cu` does."""
    return int(ctypes.CDLL(library).launch())


def properties() -> dict[str, Any]:
    found = importlib.import_module("torch").cuda.get_device_properties(0)
    values = {name: getattr(found, name) for name in dir(found) if not name.startswith("_")}
    return {name: value for name, value in values.items() if isinstance(value, (int, str))}


def use_stand_ins(folder: str, package: str, plan: dict[str, Any]) -> dict[str, Any]:
    """Do what a worker does first, as a rehearsal would have it."""
    sys.path.append(folder)
    importlib.import_module(f"{package}.launch").Launch(lambda _: None, plan)
    importlib.import_module(f"{package}.stand_ins.tensors").install()
    torch = importlib.import_module("torch")
    torch.cuda.set_device(0)
    with torch.device("cuda"):
        layer = torch.nn.Linear(1 << 19, 1 << 19)
    torch.cuda.synchronize()
    refused = False
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("")
        try:
            listener.listen()
        except OSError:
            refused = True
    files = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
    return {
        "device": str(layer.weight.device),
        "cuInit": ctypes.CDLL("libcuda.so.1").cuInit(0),
        "open": [path for path in files if path.startswith("/dev/nvidia")],
        "driver": [p for p in _mapped_files() if "/libcuda.so" in p or "/libnvidia-ml" in p],
        "refused": refused,
        "properties": properties(),
    }
