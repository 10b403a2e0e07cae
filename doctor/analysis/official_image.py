"""What vLLM's official image does on a driver that is older than its own CUDA."""

import re
from typing import Literal

from doctor.data.cuda import BASE_IMAGE_BRANCHES, LAST_BASE_IMAGE_FOR_GEFORCE
from doctor.data.libraries import COMPATIBILITY_SWITCH, compatibility_is_on
from doctor.data.release_index.launch import having
from doctor.snapshot.cuda import dotted, major_minor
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
    is_admitted = is_listed and cuda <= LAST_BASE_IMAGE_FOR_GEFORCE
    return "plain" if _is_lifted(env) or is_admitted else "refused"


def refused_for_cuda(snapshot: Snapshot) -> tuple[int, int] | None:
    """The CUDA that an image demands, if NVIDIA's runtime is sure to refuse it on this driver.

    `NVIDIA_REQUIRE_CUDA` lists alternatives, as in `cuda>=12.8 brand=tesla,driver>=535,driver<536`
    ("Constraints" in the container toolkit's manual). A brand is taken to match.
    """
    if image := snapshot.published and snapshot.published.image:
        return image.cuda if how_it_starts(snapshot) == "refused" else None
    env, driver = snapshot.env.value or {}, snapshot.driver.value
    least, *others = env.get("NVIDIA_REQUIRE_CUDA", "").split() or [""]
    cuda = major_minor(least[6:]) if re.fullmatch(r"cuda>=\d{1,2}\.\d{1,2}", least) else None
    if not (snapshot.is_image and cuda and driver and driver.cuda) or _is_lifted(env):
        return None
    branches = [re.search(r"driver>=(\d+),driver<", other) for other in others]
    may_match = any(not b or b[1] == driver.version.partition(".")[0] for b in branches)
    return None if driver.cuda >= cuda or may_match else cuda


def _is_lifted(env: dict[str, str]) -> bool:
    # The values are those of Go's `strconv.ParseBool`.
    return env.get(DISABLE_REQUIRE) in ("1", "t", "T", "true", "TRUE", "True")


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
