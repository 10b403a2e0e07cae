"""Find in a finished lock what would stop its vLLM on any machine. No index is asked."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.version import Version

from doctor.analysis.packages import public_version, satisfies
from doctor.analysis.releases import in_index
from doctor.analysis.stacks.compatibility import default_torch_lacks_cuda
from doctor.analysis.stacks.table import TABLE_ARCH, find_release, table
from doctor.causes.binaries import cuda_runtime_missing, torch_abi_mismatch
from doctor.causes.packages import (
    dependency_drift,
    requirement_conflict,
    torch_cpu_build,
    transformers_too_new,
    transformers_too_old,
)
from doctor.data.cuda import DEFAULT_BUILDS, SAME_FILES_FOR_EACH_CUDA
from doctor.data.release_index.launch import contents
from doctor.findings import Cause
from doctor.repair.locks.bounds import affects_release, broken_bounds
from doctor.repair.locks.lock import Pin


class Fault(NamedTuple):
    """What is wrong with a lock, and the packages whose versions make it so."""

    cause: Cause
    text: str
    packages: tuple[str, ...]
    fatal: bool = True


def tagged_cuda(version: str) -> tuple[int, int] | None:
    """Return (12, 9) for 2.11.0+cu129, and for a nightly's 0.1.dev1+gabc.cu129."""
    tag = re.search(r"[+.]cu(\d\d)(\d)(?!\d)", version)
    return (int(tag[1]), int(tag[2])) if tag else None


def cuda_faults(pins: Sequence[Pin], machine: str) -> Iterator[Fault]:
    """Yield a torch without CUDA, and each package that is built for another CUDA than the rest."""
    by_name = {pin.name: pin for pin in pins}
    vllm, torch = by_name["vllm"], by_name.get("torch")
    if re.search(r"[+.](?:cpu|rocm|xpu|tpu)", vllm.version):
        return
    if torch and "+cpu" in torch.version:
        yield Fault(torch_cpu_build.cause, f"torch {torch.version} has no CUDA", ("torch",))
    elif torch and _is_default(torch) and default_torch_lacks_cuda(torch.version, machine):
        text = f"the default index's torch {torch.version} for {machine} has no CUDA"
        yield Fault(torch_cpu_build.cause, text, ("torch",))
    built = {pin: cuda for pin in by_name.values() if (cuda := _cuda_major(pin, machine))}
    leader = torch if torch in built else vllm
    for pin, cuda in built.items():
        if leader and cuda != built.get(leader, cuda):
            yield Fault(
                cuda_runtime_missing.cause,
                f"{pin.name} {pin.version} is built for CUDA {cuda}, and {leader.name} "
                f"{leader.version} for CUDA {built[leader]}",
                (pin.name, leader.name),
                # It is imported without its kernels, with a warning (`xformers/_cpp_lib.py`).
                fatal=pin.name != "xformers",
            )


def version_faults(pins: Sequence[Pin]) -> Iterator[Fault]:
    """Yield the versions that are known to break vLLM. A resolution avoids these by itself."""
    versions = {pin.name: pin.version for pin in pins}
    vllm = next(pin for pin in pins if pin.name == "vllm")
    # The version of a development build does not tell which code it has.
    if "dev" in vllm.version:
        return
    release = find_release(vllm.version) if _is_default(vllm) else None
    needed, torch = release.pins.get("torch") if release else None, versions.get("torch")
    if needed and torch and satisfies(torch, f"=={needed}") is False:
        text = f"vllm {vllm.version} is built for torch {needed}, and not {torch}"
        yield Fault(torch_abi_mismatch.cause, text, ("vllm", "torch"))
    listed, transformers = in_index(vllm.version) if release else None, versions.get("transformers")
    floor = contents("about", listed)["transformers"].partition(",")[0] if listed else ""
    if transformers and floor.startswith(">") and satisfies(transformers, floor) is False:
        text = f"vllm {vllm.version} requires transformers{floor}, and not {transformers}"
        is_far = Version(transformers).major < Version(floor.lstrip(">=")).major
        yield Fault(transformers_too_old.cause, text, ("vllm", "transformers"), is_far)
    for bound in broken_bounds(versions, affects_release(public_version(vllm.version)), {}):
        if bound.is_addition:
            text = f"without {bound.name}, {bound.effect}"
            yield Fault(requirement_conflict.cause, text, (bound.name,), fatal=False)
        elif "+cpu" not in versions[bound.name]:
            text = f"with {bound.name} {versions[bound.name]}: {bound.effect}; it needs {bound}"
            cause = transformers_too_new if bound.name == "transformers" else dependency_drift
            yield Fault(cause.cause, text, (bound.name,), bound.required)


def _is_default(pin: Pin) -> bool:
    return not pin.url and "+" not in pin.version


def _cuda_major(pin: Pin, machine: str) -> int | None:
    """None if it is built for no CUDA in particular, or if that is not known."""
    if cuda := tagged_cuda(pin.version):
        return cuda[0]
    library, _, major = pin.name.rpartition("-cu")
    if library in SAME_FILES_FOR_EACH_CUDA and major.isdecimal():
        return int(major)
    if not _is_default(pin):
        return None
    for releases, default in DEFAULT_BUILDS.get(pin.name, {}).items():
        # On Arm, the default wheels went from no CUDA straight to 13.
        if satisfies(pin.version, releases) and (machine == TABLE_ARCH or default >= 13):
            return default
    if machine != TABLE_ARCH:
        return None
    release = find_release(pin.version) if pin.name == "vllm" else None
    wheel = release.vllm if release else table().companions.get(f"{pin.name}=={pin.version}")
    return wheel.cuda_major if wheel else None
