"""What the release table adds to a pasted report, which shows versions and no files."""

from msgspec.structs import replace

from doctor.analysis.packages import installed_if_known, public_version
from doctor.analysis.stacks.table import TABLE_ARCH, build_of, find_release
from doctor.snapshot.fact import known
from doctor.snapshot.model import Snapshot


def as_published(snapshot: Snapshot) -> Snapshot:
    """Add the pins of the snapshot's vLLM, and the kernels too if its torch is the pinned one."""
    packages = installed_if_known(snapshot)
    vllm, torch, host = packages.get("vllm"), snapshot.torch.value, snapshot.host.value
    release = find_release(vllm.version) if vllm and vllm.origin == "index" else None
    if not (vllm and release) or (torch and torch.accelerator != "cuda"):
        return snapshot
    # A package that the text does not list may still be installed.
    pins = tuple(f"{name}=={pin}" for name, pin in release.pins.items() if name in packages)
    distributions = packages | {"vllm": replace(vllm, requires=pins)}
    snapshot = replace(snapshot, distributions=known(tuple(distributions.values())))
    pinned = (build := build_of(release)).wheels.get("torch")
    if not (torch and pinned) or (host and host.machine not in (None, TABLE_ARCH)):
        return snapshot
    if (public_version(torch.version), torch.cuda) != (release.pins["torch"], pinned.cuda):
        return snapshot
    return replace(snapshot, kernel_files=known(build.kernels))
