"""The remedy for a torch that is not the one vLLM was built for."""

from __future__ import annotations

import re

from doctor.analysis.packages import (
    installed,
    installed_if_known,
    interpreter_of,
    overwritten_wheels,
    public_version,
    requirement_of,
    satisfies,
)
from doctor.analysis.stack import vllm_cuda_major
from doctor.data.libraries import TORCH_LAYOUT_CHANGES
from doctor.findings import Remedy
from doctor.remedies.packages import install, on_index, rebuild, torch_index
from doctor.snapshot.model import Snapshot

WRONG_TORCH = ("torch-cpu-build", "torch-abi-mismatch", "companion-abi-mismatch")
"""The findings that a torch other than vLLM's brings about."""
# These must come from the same index as torch.
_FAMILY = ("torchaudio", "torchvision")


def pinned_torch(snapshot: Snapshot, package: str = "vllm") -> str | None:
    demand = requirement_of(snapshot, package, "torch")
    return demand.pin if demand else None


def torch_is_off_pin(snapshot: Snapshot) -> bool:
    pin, torch = pinned_torch(snapshot), snapshot.torch.value
    return bool(pin and torch and not satisfies(torch.version, f"=={pin}"))


def layout_change(snapshot: Snapshot) -> str | None:
    """The one of `TORCH_LAYOUT_CHANGES` between the published wheel's torch and this one."""
    packages = installed_if_known(snapshot)
    vllm, torch = packages.get("vllm"), snapshot.torch.value or packages.get("torch")
    if not (vllm and torch and on_index(vllm) and (pin := pinned_torch(snapshot))):
        return None
    for release in TORCH_LAYOUT_CHANGES:
        if {satisfies(v, f">={release}.0a0") for v in (pin, torch.version)} == {True, False}:
            return release
    return None


def restore_torch(snapshot: Snapshot) -> Remedy:
    packages = installed(snapshot)
    vllm, pin = packages.get("vllm"), pinned_torch(snapshot)
    if vllm is None:
        return Remedy("Rebuild this vLLM against the installed torch")
    build = _cuda_build(snapshot)
    options = torch_index(snapshot, build)
    # The other torch's wheels may have overwritten these, which the installer cannot see.
    suffix = f"-cu{vllm_cuda_major(snapshot)}"
    spoilt = [wheel for wheel in overwritten_wheels(snapshot) if wheel.endswith(suffix)]
    listed = packages.get("torch")
    if pin and not (listed and satisfies(listed.version, f"=={pin}")):
        summary = f"Install torch {pin}, which this vLLM was built for"
        return install(snapshot, summary, {"torch": f"=={pin}"}, reinstall=spoilt, options=options)
    has_cuda = snapshot.torch.require().accelerator == "cuda"
    if pin is None or (has_cuda and not on_index(vllm) and not build):
        if has_cuda:
            return rebuild(snapshot, vllm)
        pin = public_version(snapshot.torch.require().version)
    # The version is right and the build is not, which an installer would leave as it is.
    wanted = {"torch": f"=={pin}"}
    for name in _FAMILY:
        if name in packages and "+" in packages[name].version:
            wanted[name] = f"=={public_version(packages[name].version)}"
    which = f"{build} build" if build else "default build"
    summary = f"Replace torch with the {which} of {pin}, which this vLLM was built for"
    return install(snapshot, summary, wanted, reinstall=[*wanted, *spoilt], options=options)


def _cuda_build(snapshot: Snapshot) -> str:
    """The tag of the torch that this vLLM needs, or nothing if the default index has it."""
    if tag := re.search(r"[+.](cu\d{3})\b", installed(snapshot)["vllm"].version):
        return tag[1]
    on_arm = interpreter_of(snapshot).markers.get("platform_machine") == "aarch64"
    if on_arm and snapshot.torch.require().accelerator == "cpu":
        # There the default index has served a CPU-only torch (vllm-project/vllm#36099).
        return "cu130" if vllm_cuda_major(snapshot) == 13 else "cu129"
    return ""
