"""vLLM would find no NVIDIA GPU.

The driver is not installed or loaded, the container was started without GPUs, or
`CUDA_VISIBLE_DEVICES` selects none. `libcuda.so.1` comes with the driver, so reinstalling
packages will not bring it. On a build machine, pass `--expect-gpus 0`.

Seen as: `Failed to infer device type`, `libcuda.so.1: cannot open shared object file`
Remedy: load the driver, give the container GPUs, or mend the variable.
Source: `cuda_platform_plugin` in `vllm/platforms/__init__.py`.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from doctor.analysis.gpus import selection
from doctor.analysis.link_faults import evidence, file_name, known_faults_of, worst
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.stack import require_nvidia
from doctor.causes.driver import compat_lib_mismatch
from doctor.causes.host import visible_devices, wsl
from doctor.data.libraries import is_driver_library
from doctor.findings import Cause, Clue, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy, Run, UnsetInShell
from doctor.snapshot.model import Snapshot
from doctor.symptoms.loader import DAMAGED_LIBRARY_CUES, MISSING_LIBRARY, SHARED_OBJECT

cause = Cause(
    "no-gpu-visible",
    __doc__,
    order=1000,
    tags=Tag.STOPS_CONTAINER | Tag.BREAKS_EXTENSION | Tag.BREAKS_CUDA | Tag.DISPROVED_BY_CUDA,
    priority=Priority.NO_GPU,
)

_SHOW_THE_GPUS = Remedy(
    "See that nvidia-smi lists the GPUs where vLLM runs. A container needs the NVIDIA container "
    "toolkit and --gpus all, and a pod needs nvidia.com/gpu in its limits. CUDA_VISIBLE_DEVICES "
    "must not be empty. For a machine without NVIDIA GPUs, install vLLM's build for its hardware",
    [Run(("nvidia-smi",))],
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.expected_gpus == 0:
        return
    require_nvidia(snapshot)
    faults = known_faults_of(snapshot, "no-driver")
    no_libcuda = evidence(faults)[:1]
    if (gpus := snapshot.gpus.optional()) is None:
        lines = (f"NVML: {snapshot.gpus.reason}", *no_libcuda)
        yield Finding(
            Severity.ERROR,
            "No NVIDIA GPU is visible",
            lines,
            _bring_driver(snapshot),
            follows=(compat_lib_mismatch.cause, wsl.cause),
        )
    elif repeated := selection(snapshot).repeated:
        yield Finding(
            Severity.ERROR,
            "CUDA_VISIBLE_DEVICES hides every GPU",
            (f"{repeated!r} names a GPU again",),
            Remedy("Name each GPU once"),
            follows=(visible_devices.cause,),
        )
    elif not selection(snapshot).gpus:
        value = snapshot.env.require()["CUDA_VISIBLE_DEVICES"]
        yield Finding(
            Severity.ERROR,
            "CUDA_VISIBLE_DEVICES hides every GPU",
            (f"It is {value!r}, and the GPUs are numbered 0 to {len(gpus) - 1}",),
            Remedy(
                "Name a GPU that exists, or show them all", [UnsetInShell("CUDA_VISIBLE_DEVICES")]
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


@cause.signature(
    "Failed to infer device type",
    "No CUDA GPUs are available",
    "No HIP GPUs are available",
    "Found no NVIDIA driver",
    "check that you have an NVIDIA GPU and installed",
    "Device string must not be empty",
    "no CUDA-capable device is detected",
    "Driver Not Loaded",
    "could not select device driver",
    "invalid runtime name: nvidia",
    "unresolvable CDI devices",
    "NVIDIA Driver was not detected",
    "couldn't communicate with the NVIDIA driver",
    "NVML Shared Library Not Found",
    "running on UnspecifiedPlatform",
    "no GPUs found",
    "CUDA driver initialization failed",
    "CUDA unknown error",
    "No supported device detected",
    "number of available GPUs (0)",
    "CUDA_ERROR_NO_DEVICE",
    "Can't initialize NVML",
    example="RuntimeError: Failed to infer device type",
    in_info=True,
)
def _no_gpu(ctx: MatchContext) -> Match | None:
    # Builds for other hardware try CUDA too, before they find their own.
    if ctx.entry.exception is None and ctx.log.has("Automatically detected platform"):
        return None
    return Match("vLLM finds no NVIDIA GPU", _SHOW_THE_GPUS, follows=(Tag.HIDES_GPUS,))


@cause.signature(
    "NotImplementedError",
    example="NotImplementedError\nplatform: UnspecifiedPlatform",
    example_frame="vllm/platforms/interface.py:get_device_name",
    role=Role.GENERIC,
)
def _no_platform(ctx: MatchContext) -> Match | None:
    unspecified = ctx.within("platforms/interface.py", innermost=1)
    return _no_gpu(ctx) if unspecified and ctx.log.has("UnspecifiedPlatform") else None


@cause.symptom(
    MISSING_LIBRARY, "driver", example="ImportError: libcuda.so.1: cannot open shared object file"
)
def _no_driver_library(ctx: MatchContext, clue: Clue[str]) -> Match:
    title = f"The driver's {clue.name} is not there, so vLLM has no GPU"
    return Match(title, _SHOW_THE_GPUS, follows=(Tag.HIDES_GPUS,))


@cause.signature(
    *DAMAGED_LIBRARY_CUES,
    example="ImportError: /usr/lib/libcuda.so.1: file too short",
    priority=Priority.MISSING_LIBRARY,
)
def _empty_driver_library(ctx: MatchContext) -> Match | None:
    path = ctx.find(rf"{SHARED_OBJECT}: ")
    if not path or not is_driver_library(file_name(path)):
        return None
    return Match(f"{path} is an empty stand-in for the driver's library", _SHOW_THE_GPUS)


def for_pasted_report(finding: Finding) -> Finding:
    """Reword the finding for a report, which has no answer of NVML to quote."""
    lines = ("The report lists no GPU, and torch finds none",)
    return replace(finding, evidence=lines, remedy=_SHOW_THE_GPUS)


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
        [Run(("sudo", "modprobe", "nvidia")), Run(("nvidia-smi",))],
    )
