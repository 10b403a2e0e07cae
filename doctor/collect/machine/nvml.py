"""Turn what NVML answered into facts."""

from __future__ import annotations

import os
import re
from typing import Any

from doctor.collect.machine.nvml_query import NvmlAnswer
from doctor.data.nvml import DRIVER_NOT_LOADED, LIBRARY_NOT_FOUND
from doctor.files import read_text
from doctor.process.child import Crashed, NoAnswer, TimedOut
from doctor.process.forked import Forked
from doctor.snapshot.cuda import DriverCuda, from_number
from doctor.snapshot.fact import Fact, absent, failed, known, unknown
from doctor.snapshot.machine import Driver, Gpu, GpuProcess, NvmlFault, PeerLink

_NO_DRIVER = {
    DRIVER_NOT_LOADED: "no NVIDIA driver is loaded",
    LIBRARY_NOT_FOUND: "the NVIDIA driver's libnvidia-ml.so.1 cannot be loaded",
}
_KERNEL_MODULE = "/proc/driver/nvidia/version"


def gpu_facts(child: Forked[NvmlAnswer]) -> dict[str, Fact[Any]]:
    try:
        answer = child.result()
    except NoAnswer as error:
        answer, hung = NvmlAnswer(), isinstance(error, TimedOut)
        if not hung and not isinstance(error, Crashed):
            # The fault is the doctor's or its process's, and says nothing of the GPUs.
            return dict.fromkeys(
                ("driver", "gpus", "peer_links", "nvml_faults"), failed(str(error))
            )
        faults: tuple[NvmlFault, ...] = (NvmlFault(str(error), hung=hung),)
    else:
        faults = tuple(NvmlFault(*fields) for fields in answer.faults)
    if answer.gpus:
        gpus = known(tuple(map(_gpu, answer.gpus)))
        links = known(tuple(PeerLink(*fields) for fields in answer.links))
    else:
        gpus = links = _why_no_gpus(answer, faults)
    driver = _driver(answer)
    return {
        "driver": known(driver) if driver else gpus,
        "gpus": gpus,
        "peer_links": links,
        "nvml_faults": known(faults if gpus.failed else ()),
    }


def _gpu(fields: dict[str, Any]) -> Gpu:
    # Only the name: a command line can hold a key.
    processes = tuple(
        GpuProcess(pid, memory, read_text(f"/proc/{pid}/comm").strip() or None)
        for pid, memory in fields.pop("processes")
    )
    return Gpu(**fields, processes=processes)


def _driver(answer: NvmlAnswer) -> Driver | None:
    if answer.driver:
        return Driver(answer.driver, DriverCuda(from_number(answer.cuda)) if answer.cuda else None)
    # The kernel module tells its version even when NVML does not.
    module = re.search(r"\s(\d{3}\.\d+(?:\.\d+)?)\s", read_text(_KERNEL_MODULE))
    return Driver(module[1], source=_KERNEL_MODULE) if module else None


def _why_no_gpus(answer: NvmlAnswer, faults: tuple[NvmlFault, ...]) -> Fact[Any]:
    if os.path.isfile("/etc/nv_tegra_release"):
        # vLLM runs there without it (`cuda_platform_plugin` in vllm/platforms/__init__.py).
        return unknown("this Jetson has no working NVML")
    if not faults:
        return absent(f"driver {answer.driver} is loaded but finds no GPU")
    if faults[0].code in _NO_DRIVER:
        return absent(_NO_DRIVER[faults[0].code])
    return failed(faults[0].message)
