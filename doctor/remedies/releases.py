"""Choose a release of vLLM to offer in a remedy."""

from collections.abc import Sequence

from doctor.analysis.gpus import capabilities_in_use
from doctor.analysis.official_image import DISABLE_REQUIRE
from doctor.analysis.packages import installed, public_version
from doctor.data.cuda import RECOMMENDATIONS, Recommendation
from doctor.remedies.actions import Remedy, Run, UpdateDriver
from doctor.snapshot.model import Snapshot


def recommended(snapshot: Snapshot) -> Recommendation | None:
    """The newest release known to suit this driver and these GPUs, if there is one."""
    driver = snapshot.driver.value
    capabilities = capabilities_in_use(snapshot)
    for release in RECOMMENDATIONS:
        if driver and driver.cuda and driver.cuda < release.least_driver_cuda:
            continue
        if all(release.oldest_capability <= c <= release.newest_capability for c in capabilities):
            return release
    return None


def another_release(snapshot: Snapshot) -> tuple[str, ...]:
    """The requirements of a release that suits this machine, unless it is the installed one."""
    release, vllm = recommended(snapshot), installed(snapshot).get("vllm")
    # A build for other GPUs is mended by the index's wheel of the same number.
    same = vllm and vllm.origin == "index" and vllm.version == public_version(vllm.version)
    if release is None or (vllm and same and f"vllm=={vllm.version}" in release.requirements):
        return ()
    return release.requirements


def describe_alternative(snapshot: Snapshot) -> str | None:
    """The newest release that `preflight` found to do, as a version or as an image's tag."""
    if not (other := snapshot.release and snapshot.release.alternative):
        return None
    is_official = snapshot.container and snapshot.container.is_official
    name = f"vllm/vllm-openai:v{other.version}" if is_official else f"vLLM {other.version}"
    return name + "".join(f" with -e {variable}=1" for variable in other.variables)


def move_to_alternative(snapshot: Snapshot, updates: Sequence[UpdateDriver] = ()) -> Remedy:
    """For a published release that this machine cannot run."""
    release, name = snapshot.release, describe_alternative(snapshot)
    other = release.alternative if release else None
    if other and DISABLE_REQUIRE not in other.variables:
        why = (
            "the newest on which nothing breaks"
            if other.nothing_breaks
            else "which suits this machine"
        )
        return Remedy(f"Use {name}, {why}", updates)
    if not (release and release.image):
        return Remedy("No release from the index runs here. Build vLLM from source", updates)
    if other is None:
        return Remedy("No official tag runs on this machine. Build vLLM from source", updates)
    summary = (
        f"No official tag is sure to start on this driver, though {name} may. Build an image "
        "that suits this machine"
    )
    return Remedy(
        summary, [Run(("vllm-doctor", "docker", "--target", "auto", "--build")), *updates]
    )
