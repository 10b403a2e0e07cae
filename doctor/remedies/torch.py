"""Remedies for a torch that is not the one vLLM was built for."""

import re

from doctor.analysis.packages import (
    installed,
    interpreter_of,
    on_index,
    overwritten_wheels,
    public_version,
    satisfies,
)
from doctor.analysis.stack import vllm_cuda_major
from doctor.analysis.torch_abi import pinned_torch, torch_is_off_pin
from doctor.remedies.actions import Remedy
from doctor.remedies.packages import rebuild, require
from doctor.snapshot.model import Snapshot

# These must come from the same index as torch.
_FAMILY = ("torchaudio", "torchvision")


def restore_torch(snapshot: Snapshot) -> Remedy:
    """Install the torch that vLLM was built for, or else rebuild vLLM against this one."""
    packages = installed(snapshot)
    vllm, pin = packages.get("vllm"), pinned_torch(snapshot)
    if vllm is None:
        return Remedy("Rebuild this vLLM against the installed torch")
    build = _cuda_build(snapshot)

    # The other torch's wheels may have overwritten these, which the installer cannot see.
    suffix = f"-cu{vllm_cuda_major(snapshot)}"
    damaged = [wheel for wheel in overwritten_wheels(snapshot) if wheel.endswith(suffix)]
    listed = packages.get("torch")
    if pin and not (listed and satisfies(listed.version, f"=={pin}")):
        summary = f"Install torch {pin}, which this vLLM was built for"
        return require(
            snapshot, summary, {"torch": f"=={pin}"}, reinstall=damaged, torch_build=build
        )
    has_cuda = snapshot.torch.require().accelerator == "cuda"
    if pin is None or (has_cuda and not on_index(vllm) and not build):
        if has_cuda:
            return rebuild(vllm)
        pin = public_version(snapshot.torch.require().version)
    # The version is right and the build is not, which an installer would leave as it is.
    wanted = {"torch": f"=={pin}"}
    for name in _FAMILY:
        if name in packages and "+" in packages[name].version:
            wanted[name] = f"=={public_version(packages[name].version)}"
    which = f"{build} build" if build else "default build"
    summary = f"Replace torch with the {which} of {pin}, which this vLLM was built for"
    return require(snapshot, summary, wanted, reinstall=[*wanted, *damaged], torch_build=build)


def restore_nvidia_wheels(snapshot: Snapshot) -> Remedy:
    """Install the NVIDIA wheels that the right torch requires."""
    if torch_is_off_pin(snapshot):
        # No installer would agree to this torch beside this vLLM.
        return restore_torch(snapshot)
    torch = installed(snapshot).get("torch")
    version = f"=={public_version(torch.version)}" if torch else ""
    return require(snapshot, "Install the NVIDIA wheels that torch requires", {"torch": version})


def _cuda_build(snapshot: Snapshot) -> str:
    """The tag of the torch that this vLLM needs, or nothing if the default index has it."""
    if tag := re.search(r"[+.](cu\d{3})\b", installed(snapshot)["vllm"].version):
        return tag[1]
    on_arm = interpreter_of(snapshot).markers.get("platform_machine") == "aarch64"
    if on_arm and snapshot.torch.require().accelerator == "cpu":
        # There the default index has served a CPU-only torch (vllm-project/vllm#36099).
        return "cu130" if vllm_cuda_major(snapshot) == 13 else "cu129"
    return ""
