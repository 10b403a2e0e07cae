"""Choose a release of vLLM to offer in a remedy."""

from doctor.analysis.gpus import capabilities_in_use
from doctor.analysis.packages import installed, public_version
from doctor.data.cuda import RECOMMENDATIONS, Recommendation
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
