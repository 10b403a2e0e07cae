"""Whether the operating system, and the memory that it grants, will do."""

from __future__ import annotations

from collections.abc import Iterator

from doctor.analysis.driver import copies_of
from doctor.analysis.gpus import usable_gpu_count
from doctor.analysis.sizes import GIB, MIB, amount
from doctor.analysis.stack import describe_vllm, has_source_trait, require_nvidia
from doctor.data.libraries import LIBCUDA
from doctor.data.source_traits import (
    CHECKS_SHARED_MEMORY,
    DOES_WITHOUT_UVA,
    NEEDS_UVA,
    V2_RUNNER_IS_OPT_IN,
)
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.variables import with_first
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Host
from doctor.snapshot.model import Snapshot

# vLLM's broadcast queue is ten chunks of 24 MiB (`MessageQueue` in shm_broadcast.py, 0.35.0).
# Between GPUs without peer access, NCCL's buffers go there too.
_SHM_FOR_VLLM, _SHM_PER_GPU = 256 * MIB, 33 * MIB
_MEMORY_TO_START, _MEMORY_TO_SERVE = 1 * GIB, 4 * GIB
_WSL_DRIVER = "/usr/lib/wsl/"


@rule("platform-unsupported")
def platform_unsupported(snapshot: Snapshot) -> Iterator[Finding]:
    """This is native Windows or macOS, where vLLM has no CUDA build.

    Seen as: `No module named 'vllm._C'`, `No module named 'resource'`
    Remedy: on Windows, use WSL 2. On macOS, build vLLM for the CPU or use a Linux machine.
    Source: the platform check in vLLM's `setup.py`.
    """
    host = snapshot.host.require()
    if host.platform == "linux":
        return
    advice = {
        "win32": "Install WSL 2 and the Windows NVIDIA driver, then install vLLM inside WSL",
        "darwin": "Build vLLM from source for the CPU, or use a Linux machine with a GPU",
    }
    yield Finding(
        Severity.ERROR,
        f"vLLM's CUDA wheels are for Linux, and this is {host.os}",
        ("Nothing else was examined",),
        Remedy(advice.get(host.platform, "Use a Linux machine")),
    )


@rule("wsl")
def wsl(snapshot: Snapshot) -> Iterator[Finding]:
    """Something about WSL stands in vLLM's way.

    WSL 1 has no GPU. In WSL 2 the driver comes from Windows, and a Linux driver installed beside
    it gets in its way. vLLM also does without pinned memory there, which some releases need.

    Seen as: `UVA is not available`, `Using 'pin_memory=False' as WSL is detected`
    Remedy: convert to WSL 2, or let the libraries in `/usr/lib/wsl/lib` be loaded.
    Source: `in_wsl` in `vllm/platforms/interface.py`, and `vllm/v1/worker/gpu/buffer_utils.py`.
    """
    host = snapshot.host.require()
    if not host.wsl:
        return
    require_nvidia(snapshot)
    # WSL 1 has no kernel of its own, and reports this one.
    if (host.kernel or "").startswith("4.4.0-") and snapshot.expected_gpus != 0:
        summary = "In Windows, convert this distribution: wsl --set-version NAME 2"
        lines = (f"The kernel is {host.kernel}",)
        yield Finding(Severity.ERROR, "WSL 1 cannot use a GPU", lines, Remedy(summary))
        return
    copies = copies_of(snapshot, LIBCUDA)
    windows = next((copy for copy in copies if copy.folder.startswith(_WSL_DRIVER)), None)
    if windows and copies[0] != windows and copies[0].version:
        yield Finding(
            Severity.ERROR,
            "A Linux NVIDIA driver hides the one that Windows provides",
            (f"{copies[0].path} comes before {windows.path}, through {copies[0].found_by}",),
            with_first(snapshot, "LD_LIBRARY_PATH", windows.folder, "Load the Windows driver"),
        )
    elif snapshot.env.require().get("VLLM_WSL2_ENABLE_PIN_MEMORY") != "1":
        yield _no_pinned_memory(snapshot)


@rule("shm-too-small")
def shm_too_small(snapshot: Snapshot) -> Iterator[Finding]:
    """`/dev/shm` is too small for a launch on several GPUs.

    Docker and Kubernetes give 64 MiB unless told otherwise. vLLM's workers and NCCL talk
    through it. It is an error if this vLLM checks for room, and the launch or `--expect-gpus` asks
    for 2 GPUs or more.

    Seen as: `Error while creating shared memory segment`, `Bus error`
    Remedy: start the container with `--shm-size`, or mount a larger `/dev/shm`.
    Source: `vllm/distributed/device_communicators/shm_broadcast.py`.
    """
    require_nvidia(snapshot)
    host, expected = snapshot.host.require(), snapshot.expected_gpus
    if host.shm_total is None or host.shm_free is None:
        raise NotKnown("/dev/shm cannot be measured")
    count = usable_gpu_count(snapshot) if expected is None else expected
    launch = snapshot.launch.value
    # A running vLLM has taken its share already. A tmpfs without a limit has a size of 0.
    room = host.shm_total if launch and launch.pid else host.shm_free
    needed = _SHM_FOR_VLLM + count * _SHM_PER_GPU
    if count > 1 and host.shm_total and room < needed:
        refuses = expected and room < 240 * MIB and has_source_trait(snapshot, CHECKS_SHARED_MEMORY)
        yield Finding(
            Severity.error_if(refuses),
            f"/dev/shm is too small for a launch on {count} GPUs",
            (
                f"It has {amount(host.shm_total)}, of which {amount(host.shm_free)} is free",
                f"vLLM's workers and NCCL can take about {amount(needed)}; one GPU needs less",
            ),
            _more_shared_memory(host, is_full=host.shm_total >= needed),
        )


@rule("host-oom")
def host_oom(snapshot: Snapshot) -> Iterator[Finding]:
    """The machine, container or job has too little memory for vLLM's own processes.

    The server and its engine take about 1 GiB between them before any model is read: less is an
    error. Less than 4 GiB is a warning.

    Seen as: `Killed`, `OOMKilled`, `exit code 137`
    Remedy: raise the memory limit.
    Source: `memory.max` or `memory.limit_in_bytes` of the control group and its parents.
    """
    host = snapshot.host.require()
    memory = host.memory_limit or host.memory_total
    if memory is None:
        raise NotKnown("the host's memory is not known")
    if memory >= _MEMORY_TO_SERVE or snapshot.expected_gpus == 0:
        return
    if host.memory_limit is None:
        line, how = "That is all the RAM there is", "Use a machine with more RAM"
        how = "Raise memory= in Windows' .wslconfig" if host.wsl else how
    else:
        line = f"A control group sets that limit; the host has {amount(host.memory_total or 0)}"
        how = {
            "Kubernetes": "Raise the pod's resources.limits.memory",
            None: "Raise the limit: MemoryMax= for systemd, --mem for Slurm",
        }.get(host.container, "Start the container with a larger --memory")
    yield Finding(
        Severity.error_if(memory < _MEMORY_TO_START),
        f"vLLM has only {memory / GIB:.1f} GiB of memory to run in",
        (line, "Its processes take about 1 GiB before any model is read"),
        Remedy(how),
    )


def _no_pinned_memory(snapshot: Snapshot) -> Finding:
    needs_it = has_source_trait(snapshot, NEEDS_UVA) and not has_source_trait(
        snapshot, DOES_WITHOUT_UVA
    )
    default = "0" if has_source_trait(snapshot, V2_RUNNER_IS_OPT_IN) else ""
    if needs_it and snapshot.env.require().get("VLLM_USE_V2_MODEL_RUNNER", default) != "0":
        return Finding(
            Severity.WARNING,
            f"The V2 model runner of {describe_vllm(snapshot)} does not start in WSL",
            ("It needs pinned memory, which vLLM turns off here: 'UVA is not available'",),
            Remedy("Use the earlier model runner", env={"VLLM_USE_V2_MODEL_RUNNER": "0"}),
        )
    return Finding(
        Severity.INFO,
        "In WSL, vLLM does without pinned memory",
        ("Copies between the host and the GPU are slower",),
        Remedy("Nothing is broken"),
    )


def _more_shared_memory(host: Host, *, is_full: bool) -> Remedy:
    if is_full:
        return Remedy("See what fills it", (("du", "-ah", "/dev/shm"),))
    if host.container == "Kubernetes":
        return Remedy("Mount an emptyDir with medium: Memory at /dev/shm")
    if host.container:
        return Remedy("Start the container with --shm-size 8g, or with --ipc host")
    remount = ("sudo", "mount", "-o")
    return Remedy(
        "Enlarge it, until the next boot",
        ((*remount, "remount,size=8g", "/dev/shm"),),
        undo=((*remount, f"remount,size={host.shm_total}", "/dev/shm"),),
    )
