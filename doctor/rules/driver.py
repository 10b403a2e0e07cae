"""Whether there is a driver, a GPU, and whether the driver is new enough."""

from __future__ import annotations

from collections.abc import Iterator

from doctor.analysis.driver import branch_of, require_the_drivers_own_libcuda
from doctor.analysis.gpus import visible_gpus
from doctor.analysis.link_faults import evidence, file_name, known_faults_of, worst
from doctor.analysis.stack import (
    cuda_major_needed,
    describe_vllm,
    require_nvidia,
    vllm_cuda_major,
)
from doctor.data.cuda import LEAST_DRIVER_BRANCH
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.environments import new_venv, recommended
from doctor.remedies.torch import restore_torch
from doctor.rules.rule import rule
from doctor.snapshot.cuda import dotted
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Driver
from doctor.snapshot.model import Snapshot


@rule("no-gpu-visible")
def no_gpu_visible(snapshot: Snapshot) -> Iterator[Finding]:
    """vLLM would find no NVIDIA GPU.

    The driver is not installed or loaded, the container was started without GPUs, or
    `CUDA_VISIBLE_DEVICES` selects none. `libcuda.so.1` comes with the driver, so reinstalling
    packages will not bring it. On a build machine, pass `--expect-gpus 0`.

    Seen as: `Failed to infer device type`, `libcuda.so.1: cannot open shared object file`
    Remedy: load the driver, give the container GPUs, or mend the variable.
    Source: `cuda_platform_plugin` in `vllm/platforms/__init__.py`.
    """
    if snapshot.expected_gpus == 0:
        return
    require_nvidia(snapshot)
    faults = known_faults_of(snapshot, "no-gpu-visible")
    no_libcuda = evidence(faults)[:1]
    if (gpus := snapshot.gpus.optional()) is None:
        lines = (f"NVML: {snapshot.gpus.reason}", *no_libcuda)
        yield Finding(
            Severity.ERROR,
            "No NVIDIA GPU is visible",
            lines,
            _bring_driver(snapshot),
            follows=("compat-lib-mismatch", "wsl"),
        )
    elif not visible_gpus(snapshot):
        selection = snapshot.env.require()["CUDA_VISIBLE_DEVICES"]
        yield Finding(
            Severity.ERROR,
            "CUDA_VISIBLE_DEVICES hides every GPU",
            (f"It is {selection!r}, and the GPUs are numbered 0 to {len(gpus) - 1}",),
            Remedy(
                "Name a GPU that exists, or show them all", (("unset", "CUDA_VISIBLE_DEVICES"),)
            ),
        )
    elif faults:
        host = snapshot.host.value
        yield Finding(
            worst(faults),
            f"NVML sees the GPUs, but the driver's {file_name(faults[0].library)} does not load",
            no_libcuda,
            Remedy(
                "Start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility"
                if host and host.container
                else "Install the compute part of the NVIDIA driver, then run ldconfig"
            ),
        )


@rule("driver-too-old")
def driver_too_old(snapshot: Snapshot) -> Iterator[Finding]:
    """The NVIDIA driver is older than the CUDA that torch or vLLM was built for.

    Only the major version has to fit: a CUDA 12.4 build runs on a CUDA 12.1 driver. Installing
    a CUDA toolkit changes nothing here.

    Seen as: `The NVIDIA driver on your system is too old`, `CUDA driver version is insufficient`
    Remedy: a build of vLLM for the driver's CUDA, or a newer driver.
    Source: https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html
    """
    require_nvidia(snapshot)
    driver, torch = snapshot.driver.require(), snapshot.torch.require()
    offered = _cuda_major(driver)
    vllm_major = vllm_cuda_major(snapshot) or 0
    needed = cuda_major_needed(snapshot)
    faults = known_faults_of(snapshot, "driver-too-old")
    if needed <= offered and not faults:
        return
    if not faults:
        require_the_drivers_own_libcuda(snapshot)
    level = f"CUDA {dotted(driver.cuda)}" if driver.cuda else f"CUDA {offered}"
    lines = [f"torch {torch.version} was built for CUDA {dotted(torch.cuda)}"] if torch.cuda else []
    lines += [f"vLLM's extensions need the CUDA {vllm_major} runtime"] * bool(vllm_major)
    if needed > offered:
        culprit = describe_vllm(snapshot) if vllm_major > offered else f"torch {torch.version}"
        title = f"{culprit} needs CUDA {needed}, but driver {driver.version} stops at {level}"
        if branch := LEAST_DRIVER_BRANCH.get(needed):
            lines.append(f"CUDA {needed} needs driver {branch} or newer")
    else:
        title, lines = f"The libcuda of driver {driver.version} lacks calls that are needed", []
    only_torch = 0 < vllm_major <= offered < needed
    yield Finding(
        Severity.ERROR if needed > offered else worst(faults),
        title,
        (*lines, *evidence(faults)),
        restore_torch(snapshot) if only_torch else _fit_the_driver(snapshot, needed, offered),
        follows=("torch-abi-mismatch", "cuda-runtime-missing") * only_torch
        + ("compat-lib-mismatch",) * (needed <= offered),
    )


def _cuda_major(driver: Driver) -> int:
    if driver.cuda:
        return driver.cuda[0]
    branch = branch_of(driver.version)
    if branch is None or branch > max(LEAST_DRIVER_BRANCH.values()):
        raise NotKnown(f"driver {driver.version} does not say which CUDA it implements")
    return max((m for m, least in LEAST_DRIVER_BRANCH.items() if branch >= least), default=10)


def _fit_the_driver(snapshot: Snapshot, needed: int, offered: int) -> Remedy:
    branch = LEAST_DRIVER_BRANCH.get(needed) if needed > offered else None
    update = f"update the host's NVIDIA driver{f' to {branch} or newer' if branch else ''}"
    release = recommended(snapshot)
    if release is None or needed <= offered:
        return Remedy(update[0].upper() + update[1:])
    summary = (
        f"Install a vLLM that suits this driver in a new venv. To keep this release, look for "
        f"its CUDA {offered} build on vLLM's releases page, or {update}"
    )
    return new_venv(snapshot, summary, release.requirements)


def _bring_driver(snapshot: Snapshot) -> Remedy:
    host = snapshot.host.value
    if host and host.container == "Kubernetes":
        return Remedy("Ask for GPUs in the pod's resources.limits, as nvidia.com/gpu")
    if host and host.container:
        flag = {"Podman": "--device nvidia.com/gpu=all", "Apptainer": "--nv"}
        return Remedy(
            f"Start the container with {flag.get(host.container, '--gpus all')}, on a host where "
            "nvidia-smi works"
        )
    if host and host.wsl:
        return Remedy("Install the NVIDIA driver in Windows, not inside WSL")
    return Remedy(
        "Install the NVIDIA driver or load it, until nvidia-smi lists the GPUs",
        (("sudo", "modprobe", "nvidia"), ("nvidia-smi",)),
    )
