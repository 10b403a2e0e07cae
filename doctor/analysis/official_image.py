"""What vLLM's official image does on a driver that is older than its own CUDA."""

import re
from typing import Literal

from doctor.data.cuda import BASE_IMAGE_BRANCHES, LAST_BASE_IMAGE_FOR_GEFORCE
from doctor.data.libraries import COMPATIBILITY_SWITCH, compatibility_is_on
from doctor.data.release_index.launch import having
from doctor.snapshot.cuda import dotted
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Gpu
from doctor.snapshot.model import Snapshot

DISABLE_REQUIRE = "NVIDIA_DISABLE_REQUIRE"
Start = Literal["plain", "forward", "forward-if-set", "refused"]
"""On the driver's own libcuda; on the image's; on the image's if vLLM's switch is set; or not at
all where NVIDIA's container runtime enforces `NVIDIA_REQUIRE_CUDA`."""


def supports_forward_compatibility(gpu: Gpu) -> bool:
    """False only where that is certain. Some workstation cards support it and some do not.

    https://docs.nvidia.com/deploy/cuda-compatibility/forward-compatibility.html
    """
    return not re.search("GeForce|TITAN", gpu.name)


def how_it_starts(snapshot: Snapshot) -> Start:
    """It is `plain` for anything but the official image. Raises `NotKnown` for a new base image."""
    release, driver = snapshot.published, snapshot.driver.value
    if not (release and release.image and driver and driver.cuda and snapshot.gpus.value):
        return "plain"
    cuda, env = release.image.cuda, snapshot.env.require()
    if driver.cuda >= cuda:
        return "plain"
    if cuda not in BASE_IMAGE_BRANCHES:
        raise NotKnown(
            f"the older drivers that an image for CUDA {dotted(cuda)} takes are not known"
        )
    is_listed = driver.version.partition(".")[0] in map(str, BASE_IMAGE_BRANCHES[cuda])
    if is_listed and any(map(supports_forward_compatibility, snapshot.gpus.value)):
        has_switch = release.version in having("variables", COMPATIBILITY_SWITCH)
        return "forward-if-set" if has_switch and not compatibility_is_on(env) else "forward"
    # The values are those of Go's `strconv.ParseBool`.
    is_lifted = env.get(DISABLE_REQUIRE) in ("1", "t", "T", "true", "TRUE", "True")
    is_admitted = is_listed and cuda <= LAST_BASE_IMAGE_FOR_GEFORCE
    return "plain" if is_lifted or is_admitted else "refused"


def about_forward_compatibility(snapshot: Snapshot) -> list[str]:
    """A line on whether the image's own libcuda can stand in for a driver that is too old."""
    image = snapshot.published.image if snapshot.published else None
    if image is None or (start := how_it_starts(snapshot)) == "forward":
        return []
    own = f"The image's forward-compatibility libcuda for CUDA {dotted(image.cuda)}"
    if start == "forward-if-set":
        return [
            f"{own} suits this driver and data-centre GPUs. vLLM loads it only with "
            f"{COMPATIBILITY_SWITCH}=1, though NVIDIA's container toolkit may do so by itself"
        ]
    if not any(map(supports_forward_compatibility, snapshot.gpus.value or ())):
        return [f"{own} does not work on a GeForce or TITAN card"]
    branches = ", ".join(map(str, BASE_IMAGE_BRANCHES.get(image.cuda, ())))
    return [f"{own} is only for the drivers {branches}"] if branches else []
