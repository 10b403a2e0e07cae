"""Put the facts from inside an image together with the GPUs that it would be given."""

import sys
from typing import Any

from msgspec.structs import replace

from doctor.analysis import described
from doctor.analysis.driver import branch_of
from doctor.analysis.official_image import supports_forward_compatibility
from doctor.app.machines import NO_DRIVER, NO_MACHINE, Description, idle
from doctor.app.options import TIMEOUT, InspectOptions, Progress
from doctor.collect.machine.nvml import gpu_facts, start_nvml
from doctor.collect.runtime.context import Context
from doctor.data.libraries import LIBCUDA, is_driver_library
from doctor.remote.routes import NO_GPUS
from doctor.snapshot.fact import Fact, known, unknown
from doctor.snapshot.machine import Driver
from doctor.snapshot.model import Snapshot

_AT_THE_START = "that depends on how the container is started"


def on_this_host(
    image: Snapshot, given: Description, options: InspectOptions, progress: Progress
) -> Snapshot:
    """The image ran with no GPU and no driver, so what it found of those is replaced."""
    facts = _machine(given, options, progress)
    facts |= dict.fromkeys(("nvswitches", "caches"), unknown(_AT_THE_START))
    may_use_it = any(map(supports_forward_compatibility, facts["gpus"].value or ()))
    facts["driver_libraries"] = _forward_libcuda(
        image, facts["driver"].value if may_use_it else None
    )
    if host := image.host.value:
        limits = ("memory_total", "memory_available", "memory_limit", "shm_total", "shm_free")
        facts["host"] = known(replace(host, **dict.fromkeys(limits)))
    if env := image.env.value:
        facts["env"] = known({name: value for name, value in env.items() if name not in NO_GPUS})
    if tools := image.jit_tools.value:
        # Only the linker's name for the driver is up to the container runtime.
        failures = (f for f in tools.link_failures if f.missing not in ("-lcuda", f"-l:{LIBCUDA}"))
        facts["jit_tools"] = known(replace(tools, link_failures=tuple(failures)))
    if linkage := image.linkage.value:
        binaries = (
            replace(
                binary,
                missing_libraries=tuple(
                    lost for lost in binary.missing_libraries if not is_driver_library(lost.name)
                ),
            )
            for binary in linkage.binaries
        )
        libraries = (each for each in linkage.libraries if not is_driver_library(each.name))
        facts["linkage"] = known(
            replace(linkage, binaries=tuple(binaries), libraries=tuple(libraries))
        )
    return replace(image, **facts)


def _machine(given: Description, options: InspectOptions, progress: Progress) -> dict[str, Any]:
    no_gpu = unknown(NO_MACHINE)
    facts: dict[str, Any] = dict.fromkeys(("gpus", "peer_links", "driver", "nvml_faults"), no_gpu)
    if given.kind:
        facts |= described.gpu_facts(given.kind, given.gpus or 1)
        facts |= {"driver": NO_DRIVER, "nvml_faults": known(())}
    elif sys.platform == "linux":
        with start_nvml(Context.current(), options.timeout or TIMEOUT) as nvml:
            here = gpu_facts(nvml, progress.say)
        if gpus := here["gpus"].value:
            facts |= here | {"gpus": known(tuple(map(idle, gpus)))}
        elif here["gpus"].failed:
            facts |= here
    return facts | ({"driver": known(given.driver)} if given.driver else {})


def _forward_libcuda(image: Snapshot, driver: Driver | None) -> Fact[Any]:
    """NVIDIA's container toolkit puts an image's libcuda first, if it is newer than the driver's.

    Source: `cmd/nvidia-cdi-hook/cudacompat/cudacompat.go` in nvidia-container-toolkit.
    """
    own = branch_of(driver.version) if driver else None
    for library in image.driver_libraries.value or ():
        if own and library.name == LIBCUDA and (branch_of(library.version or "") or 0) > own:
            return known((library,))
    return unknown("the container runtime adds the driver's libraries when it starts the image")
