"""The GPUs and the driver that a rehearsal plays."""

import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

from doctor.analysis.gpus import gpus_by_nvml_number
from doctor.binaries.elf import Elf, ElfError
from doctor.binaries.stub_library import MACHINES, stub_library
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Gpu
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import VllmBuild

_ASSUMED_GPU, _ASSUMED_MEMORY = Gpu(0, "NVIDIA H100 80GB HBM3", (9, 0)), 81559 << 20
_ASSUMED_DRIVER = "580.65.06"
_NO_DEVICE = 100
"""`CUDA_ERROR_NO_DEVICE` in cuda.h."""
_ASKED_FOR_BY_NAME = ("cuInit", "cuDriverGetVersion", "cuDeviceGetCount", "cuGetProcAddress_v2")


class PlayedMachine(NamedTuple):
    """The GPUs that vLLM is told of, in its order."""

    gpus: tuple[Gpu, ...]
    driver: str
    assumed: bool
    elsewhere: bool
    """The launch will run on another host, which may have other tools."""

    def as_plan(self) -> dict[str, Any]:
        """Return it as `child/stand_ins/driver.py` takes it."""
        gpus = [
            {
                "name": gpu.name,
                "capability": gpu.capability,
                "memory": (gpu.memory_total or _ASSUMED_MEMORY) - (gpu.memory_reserved or 0),
                "uuid": f"GPU-{position:08x}-0000-0000-0000-000000000000",
            }
            for position, gpu in enumerate(self.gpus)
        ]
        return {"gpus": gpus, "driver": self.driver}


def played_machine(snapshot: Snapshot, wanted: int = 1) -> PlayedMachine:
    """Take the visible GPUs, and repeat them for a launch that wants more."""
    found: tuple[Gpu, ...] = ()
    with suppress(NotKnown):
        found = tuple(gpu for gpu in gpus_by_nvml_number(snapshot) if gpu.capability)
    gpus, driver = found or (_ASSUMED_GPU,), snapshot.driver.value
    gpus = tuple(gpus[position % len(gpus)] for position in range(max(wanted, len(gpus))))
    elsewhere = not found or bool(snapshot.serving and snapshot.serving.elsewhere)
    return PlayedMachine(gpus, driver.version if driver else _ASSUMED_DRIVER, not found, elsewhere)


def stub_libcuda(vllm: VllmBuild | None) -> bytes:
    """Return a libcuda that finds no device, and has each function that vLLM's extensions need."""
    if (machine := os.uname().machine) not in MACHINES:
        raise NotKnown(f"there is no stand-in for the driver on {machine}")
    functions = set(_ASKED_FOR_BY_NAME)
    for path in (f"{vllm.path}/{file}" for file in vllm.extensions) if vllm else ():
        with suppress(OSError, ElfError):
            names = (name.decode() for name, _, _ in Elf(path).imports(unversioned_cxx=False))
            functions.update(name for name in names if re.match("cu[A-Z]", name))
    return stub_library("libcuda.so.1", sorted(functions), _NO_DEVICE, machine)
