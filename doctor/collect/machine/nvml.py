"""Turn what NVML answered into facts."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from doctor.collect.machine.host import process_name
from doctor.collect.machine.nvml_query import NvmlAnswer, query_nvml
from doctor.collect.runtime.context import Context
from doctor.data import timeouts
from doctor.data.nvml import DRIVER_NOT_LOADED, LIBRARY_NOT_FOUND
from doctor.files import read_text
from doctor.process.child import Crashed, NoAnswer, TimedOut
from doctor.process.forked import Forked
from doctor.snapshot.cuda import DriverCuda, from_number
from doctor.snapshot.fact import Fact, absent, failed, known, unknown
from doctor.snapshot.machine import Driver, Gpu, NvmlFault

_NO_DRIVER = {
    DRIVER_NOT_LOADED: "no NVIDIA driver is loaded",
    LIBRARY_NOT_FOUND: "the NVIDIA driver's libnvidia-ml.so.1 cannot be loaded",
}
_KERNEL_MODULE = "/proc/driver/nvidia/version"
_SLOW_SECONDS = 2


def start_nvml(context: Context, timeout: float) -> Forked[NvmlAnswer]:
    """Start the fork that asks NVML. `timeout` is that of `--timeout`."""
    return Forked("NVML", [partial(query_nvml, context)], timeouts.for_nvml(timeout), urgent=False)


def gpu_facts(child: Forked[NvmlAnswer], say: Callable[[str], object]) -> dict[str, Fact[Any]]:
    """Wait for that fork, and return the facts about driver and GPUs."""
    try:
        answer = _wait_for(child, say)
    except TimedOut as error:
        answer = NvmlAnswer((NvmlFault(str(error), hung=True, waited=child.timeout),))
    except Crashed as error:
        answer = NvmlAnswer((NvmlFault(str(error)),))
    except NoAnswer as error:
        # The fault is the doctor's or its process's, and says nothing of the GPUs.
        return dict.fromkeys(("driver", "gpus", "peer_links", "nvml_faults"), failed(str(error)))
    named = tuple(map(_with_process_names, answer.gpus))
    gpus = known(named) if named else _why_no_gpus(answer)
    driver = _driver(answer)
    return {
        "driver": known(driver) if driver else gpus,
        "gpus": gpus,
        "peer_links": known(answer.links) if named else gpus,
        "nvml_faults": known(answer.faults if gpus.failed else ()),
    }


def _wait_for(child: Forked[NvmlAnswer], say: Callable[[str], object]) -> NvmlAnswer:
    notice = (
        f"Waiting for NVML, the NVIDIA driver's library, for up to {child.timeout:g} s. "
        "Without persistence mode, a host with many GPUs can take half a minute."
    )
    timer = threading.Timer(_SLOW_SECONDS, say, [notice])
    try:
        timer.start()
    except RuntimeError:
        # A limit on processes or memory leaves no room for a thread.
        return child.result()
    try:
        return child.result()
    finally:
        # Later probes fork, which is safe only once the thread has ended.
        timer.cancel()
        timer.join()


def _with_process_names(gpu: Gpu) -> Gpu:
    # Only the name: a command line can hold a key.
    named = (replace(process, name=process_name(process.pid)) for process in gpu.processes)
    return replace(gpu, processes=tuple(named))


def _driver(answer: NvmlAnswer) -> Driver | None:
    if answer.driver:
        cuda = DriverCuda(from_number(answer.cuda)) if answer.cuda else None
        slow = round(answer.start_seconds) if answer.start_seconds >= _SLOW_SECONDS else 0
        return Driver(answer.driver, cuda, start_seconds=slow)
    # The kernel module tells its version even when NVML does not.
    with suppress(OSError):
        if module := re.search(r"\s(\d{3}\.\d+(?:\.\d+)?)\s", read_text(_KERNEL_MODULE)):
            return Driver(module[1], source=_KERNEL_MODULE)
    return None


def _why_no_gpus(answer: NvmlAnswer) -> Fact[Any]:
    if os.path.isfile("/etc/nv_tegra_release"):
        # vLLM runs there without it (`cuda_platform_plugin` in vllm/platforms/__init__.py).
        return unknown("this Jetson has no working NVML")
    if not (faults := answer.faults):
        return absent(f"driver {answer.driver} is loaded but finds no GPU")
    if faults[0].code in _NO_DRIVER:
        return absent(_NO_DRIVER[faults[0].code])
    return failed(faults[0].message)
