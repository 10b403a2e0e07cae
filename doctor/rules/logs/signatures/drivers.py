"""The NVIDIA driver, and code that it cannot run.

The wording is that of the CUDA runtime's error strings, NVML, the NVIDIA container toolkit, torch
and `vllm/platforms`.
"""

from __future__ import annotations

from doctor.analysis.logs.context import MatchContext
from doctor.data.cuda import LEAST_DRIVER_BRANCH, LEAST_TOOLKIT
from doctor.data.kernels import DRIVER_BRANCH_OF_CUDA
from doctor.findings import Remedy
from doctor.remedies.system import OPEN_EVERY_GPU
from doctor.rules.logs.remedies import on_that_machine
from doctor.rules.logs.signature import Cause, Role, Signatures
from doctor.snapshot.cuda import dotted, major_minor

signatures = Signatures()

WHY_NO_GPU = (
    *("driver-too-old", "compat-lib-mismatch", "driver-library-mismatch", "fabric-manager", "wsl"),
    *("gpu-unhealthy", "torch-cpu-build", "visible-devices"),
)
NO_GPU = Remedy(
    "See that nvidia-smi lists the GPUs where vLLM runs. A container needs the NVIDIA container "
    "toolkit and --gpus all, and a pod needs nvidia.com/gpu in its limits. CUDA_VISIBLE_DEVICES "
    "must not be empty. For a machine without NVIDIA GPUs, install vLLM's build for its hardware",
    (("nvidia-smi",),),
)
TORCH_WITH_CUDA = on_that_machine("Replace torch with the CUDA build of the same version")
_OR_THE_DRIVER = "Use a vLLM build or image for this driver's CUDA, or update the host's driver"
UPDATE_THE_DRIVER = on_that_machine(_OR_THE_DRIVER, "fix")


def _driver(seen: MatchContext) -> tuple[str, ...]:
    driver = seen.snapshot.driver.value
    level = f", for CUDA {dotted(driver.cuda)}" if driver and driver.cuda else ""
    return (f"The driver is {driver.version}{level}",) if driver else ()


@signatures.add("driver-too-old", "unsatisfied condition: cuda>=")
def image_demands_more(seen: MatchContext) -> Cause:
    cuda = major_minor(seen.find(r"cuda>=(\d+\.\d+)") or "")
    branch = DRIVER_BRANCH_OF_CUDA.get(cuda or (0, 0))
    advice = "Use an image for an older CUDA, or update the host's driver"
    advice += f" to {branch} or newer" if branch else ""
    if cuda and (least := LEAST_DRIVER_BRANCH.get(cuda[0])):
        advice += f". From driver {least} on, -e NVIDIA_DISABLE_REQUIRE=1 often runs it as it is"
    wanted = f"CUDA {dotted(cuda)}" if cuda else "a newer CUDA"
    title = f"The image demands a driver for {wanted}, and the host's is older"
    return Cause(title, Remedy(advice), _driver(seen))


@signatures.add(
    "driver-too-old",
    *("NVIDIA driver on your system is too old", "CUDA driver version is insufficient"),
    *("cudaErrorInsufficientDriver", "Please update your GPU driver by downloading"),
    *("not supported in the installed CUDA driver", "compatibility mode is UNAVAILABLE"),
    "cudaErrorCallRequiresNewerDriver",
    role=Role.CERTAIN,
)
def old_driver(seen: MatchContext) -> Cause:
    found = seen.number(r"found version (\d{4,5})")
    level = f"stops at CUDA {found // 1000}.{found % 1000 // 10}, which " if found else ""
    title = f"The NVIDIA driver {level}is too old for the CUDA that this stack was built with"
    return Cause(title, UPDATE_THE_DRIVER, _driver(seen))


@signatures.add(
    "ptx-too-new",
    *("PTX was compiled with an unsupported toolchain", "cudaErrorUnsupportedPtxVersion"),
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
)
def new_ptx(seen: MatchContext) -> Cause:
    advice = f"{_OR_THE_DRIVER}. On data-centre GPUs, NVIDIA's cuda-compat package serves too"
    if seen.within("flash_attn", innermost=4):
        advice += ". Another attention backend, such as TRITON_ATTN, avoids these kernels"
    title = "A kernel comes as PTX from a newer CUDA than this driver can compile"
    return Cause(title, on_that_machine(advice, "fix"), _driver(seen))


signatures.fixed(
    "driver-too-old",
    "Triton Error [CUDA]: device kernel image is invalid",
    title="The driver rejects Triton's kernels, as one does that is older than Triton's CUDA",
    remedy=UPDATE_THE_DRIVER,
    role=Role.BROAD,
)


@signatures.add(
    "gpu-arch-unsupported",
    *("no kernel image is available", "cudaErrorNoKernelImageForDevice", "requires GPUs with sm75"),
    *("GPU with PyTorch, please check the", "PyTorch install supports CUDA capabilities"),
    *("is only supported on Ampere", "No supported CUDA architectures found"),
    *("CUDA_ERROR_NO_BINARY_FOR", "is not compatible with the current PyTorch installation"),
    *("no longer supports this GPU", "only supports Ampere GPUs or newer"),
    *("too old to be supported by the triton GPU compiler", "GPUs with compute capability below"),
    *("No compiled cutlass_scaled_mm", "compute capability not supported"),
    *("your GPU has capability", "Sinks are only supported in FlashAttention 3"),
    *("Unsupported architecture", "Minimum and Maximum cuda capability supported"),
)
def no_kernels_for_this_gpu(seen: MatchContext) -> Cause | None:
    if seen.says("Unsupported architecture") and not seen.has("gemm", "fmha", ".hpp", ".cu"):
        return None
    log = seen.log
    sm = log.find(r"capability sm_(\d{2,3})", "capability sm_")
    said = seen.find(r"capability:? \(?(\d+[.,] ?\d)") or ""
    capability = (int(sm[:-1]), int(sm[-1])) if sm else major_minor(said.replace(", ", "."))
    # Machine code runs on later GPUs of the same major version, of which torch warns all the same.
    highest = major_minor(seen.find(r"\) - \((\d+\.\d)") or "")
    if capability and highest and capability[0] == highest[0]:
        return None
    listed = log.find(r"capabilities ((?:(?:sm|compute)_\w+ ?)+)", "supports CUDA capabilities")
    gpus = sorted({gpu.name for gpu in seen.snapshot.gpus.value or ()})
    gpu = f"this GPU (sm_{capability[0]}{capability[1]})" if capability else "this GPU"
    evidence = [f"torch has kernels for {listed}"] if listed else []
    evidence += [f"The GPUs are: {', '.join(gpus)}"] * bool(gpus)
    advice = "Use a build of vLLM and torch that covers it: a newer one for a new GPU such as "
    advice += "Blackwell, an older one for Volta or before"
    if least := LEAST_TOOLKIT.get(capability or (0, 0)):
        advice = f"Use a build of vLLM and torch for CUDA {dotted(least)} or newer"
    if seen.says("requires GPUs with sm75", "No supported CUDA arch"):
        advice += (
            ". FlashInfer also says this of a new GPU that the nvcc in CUDA_HOME is too old for"
        )
    return Cause(
        f"The installed kernels do not cover the compute capability of {gpu}",
        on_that_machine(advice, "fix"),
        tuple(evidence),
    )


signatures.fixed(
    "gpu-arch-unsupported",
    "out of resource: shared memory",
    title="A Triton kernel needs more on-chip memory than this GPU has, which is not /dev/shm",
    remedy=Remedy("Choose another attention backend or quantization, or try a newer vLLM"),
)
signatures.fixed(
    "driver-library-mismatch",
    *("Driver/library version mismatch", "NVML/RM version mismatch", "LibRmVersionMismatch"),
    "NVRM: API mismatch",
    title="The NVIDIA driver's libraries and its loaded kernel module are of different versions",
    remedy=Remedy("Reboot the host, which loads the module of the driver that is now installed"),
    role=Role.CERTAIN,
    quiet=True,
)
signatures.fixed(
    "compat-lib-mismatch",
    *("unsupported display driver / cuda driver combination", "cudaErrorSystemDriverMismatch"),
    *("forward compatibility was attempted on non supported HW", "CUDA driver is a stub library"),
    *("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "CUDA_ERROR_COMPAT_NOT_SUPPORTED", "Error 803:"),
    "Error 804:",
    title="The libcuda that was loaded does not belong to the host's driver",
    remedy=Remedy(
        "Keep CUDA's compat and stubs folders off LD_LIBRARY_PATH and out of /etc/ld.so.conf.d, or "
        "put the driver's own folder first on LD_LIBRARY_PATH: /usr/lib/x86_64-linux-gnu, or "
        "/usr/local/nvidia/lib64 in a pod. If the driver was just updated, reboot"
    ),
    role=Role.CERTAIN,
    follows=("driver-library-mismatch",),
)
signatures.fixed(
    "fabric-manager",
    *("system not yet initialized", "cudaErrorSystemNotReady", "CUDA_ERROR_SYSTEM_NOT_READY"),
    *("Failed to bind NVLink SHARP", "fabric manager NVIDIA GPU driver interface version"),
    title="The NVSwitch fabric is not ready: Fabric Manager has not set it up",
    remedy=Remedy(
        "On the host, install nvidia-fabricmanager in the driver's exact version, and start it",
        (("systemctl", "status", "nvidia-fabricmanager"),),
    ),
    role=Role.CERTAIN,
)
signatures.fixed(
    "gpu-unhealthy",
    *("GPU is lost", "fallen off the bus", "uncorrectable ECC error", "GPU requires reset"),
    *("Unable to determine the device handle", "uncorrectable NVLink error", "NVMLError_Unknown"),
    *("Failed to initialize NVML: Unknown Error", "cudaErrorECCUncorrectable"),
    "RmInitAdapter failed",
    title="The driver reports a fault of a GPU, or has lost touch with it",
    remedy=Remedy(
        "Read the driver's Xid messages in the host's kernel log, then reset the GPU or reboot. "
        "If nvidia-smi works on the host, restart the container",
        (("sudo", "dmesg"),),
    ),
)


@signatures.add("gpu-unhealthy", "NVMLError_NoPermission")
def forbidden_gpu(seen: MatchContext) -> Cause | None:
    # Other questions are refused on a healthy GPU, such as those about its memory under MIG.
    if not seen.within("GetHandleByIndex", innermost=3):
        return None
    return Cause("vLLM asks about a GPU that this user may not open", OPEN_EVERY_GPU)


signatures.fixed(
    "wsl",
    *("WSL environment detected but no adapters", "GPU access blocked by the operating system"),
    title="WSL has no access to the GPU",
    remedy=Remedy("Install the NVIDIA driver in Windows, not inside WSL, and use WSL 2"),
)


@signatures.add("wsl", "UVA is not available")
def no_pinned_memory(seen: MatchContext) -> Cause:
    shown = seen.log.has("WSL is detected")
    return Cause(
        "This model runner needs pinned memory, which vLLM turns off under WSL",
        Remedy(
            "Allow pinned memory. On releases without this variable, use the older model runner "
            "with VLLM_USE_V2_MODEL_RUNNER=0",
            env={"VLLM_WSL2_ENABLE_PIN_MEMORY": "1"},
        ),
        () if shown else ("The text does not say that this is WSL, the one known cause",),
    )


signatures.fixed(
    "wsl",
    "as WSL is detected",
    title="Under WSL, vLLM does without pinned memory",
    remedy=Remedy("Nothing is broken. Copies to the GPU are somewhat slower"),
    role=Role.NOTE,
)
signatures.fixed(
    "torch-cpu-build",
    *("Torch not compiled with CUDA enabled", "not linked with support for cuda devices"),
    *("'torch._C' has no attribute '_cuda_", "doesn't have NCCL built in"),
    title="torch is a CPU-only build, and vLLM asks it for CUDA",
    remedy=TORCH_WITH_CUDA,
)


@signatures.add(
    "no-gpu-visible",
    *("Failed to infer device type", "No CUDA GPUs are available", "Found no NVIDIA driver"),
    *("check that you have an NVIDIA GPU and installed", "Device string must not be empty"),
    *("no CUDA-capable device is detected", "Driver Not Loaded", "could not select device driver"),
    *("invalid runtime name: nvidia", "unresolvable CDI devices", "NVIDIA Driver was not detected"),
    *("couldn't communicate with the NVIDIA driver", "NVML Shared Library Not Found"),
    *("running on UnspecifiedPlatform", "no GPUs found", "CUDA driver initialization failed"),
    *("CUDA unknown error", "No supported device detected", "number of available GPUs (0)"),
    *("CUDA_ERROR_NO_DEVICE", "Can't initialize NVML"),
    quiet=True,
)
def no_gpu(seen: MatchContext) -> Cause | None:
    # Builds for other hardware try CUDA too, before they find their own.
    if seen.entry.exception is None and seen.log.has("Automatically detected platform"):
        return None
    return Cause("vLLM finds no NVIDIA GPU", NO_GPU, follows=WHY_NO_GPU)


@signatures.add("no-gpu-visible", "NotImplementedError", role=Role.BROAD)
def no_platform(seen: MatchContext) -> Cause | None:
    unspecified = seen.within("platforms/interface.py", innermost=1)
    return no_gpu(seen) if unspecified and seen.log.has("UnspecifiedPlatform") else None
