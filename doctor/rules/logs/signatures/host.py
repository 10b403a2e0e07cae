"""The host's memory, ports and variables. The wording is that of Linux, Ray, NCCL and vLLM."""

from __future__ import annotations

import re

from doctor.analysis.logs.context import MatchContext
from doctor.findings import Remedy
from doctor.remedies.torch import layout_change, restore_torch
from doctor.rules.logs.signature import Cause, Role, Signatures

signatures = Signatures()

_KILLED = (
    *("Killed", "SIGKILL", "9/KILL", "Exited (137)", "': -9}"),
    *(word + sign + n for word in ("code", "status") for sign in " :=" for n in ("137", "-9")),
)
_MORE_SHM = Remedy(
    "Start the container with --shm-size 16g or --ipc=host. In Kubernetes, mount an emptyDir with "
    "medium Memory on /dev/shm"
)
_MORE_MEMORY = Remedy(
    "Give the job or container more RAM. To need less, lower MAX_JOBS where kernels are compiled, "
    "and --swap-space or --cpu-offload-gb where they are set"
)

signatures.fixed(
    "shm-too-small",
    *("Error while creating shared memory segment", "failed to extend /dev/shm"),
    *("Insufficient space in /dev/shm", "exceeds memory available in /dev/shm"),
    *("insufficient shared memory (shm)", "exceeds /dev/shm size", "posix_fallocate failed"),
    *("No space left on device: '/dev/shm", "No space left on device: '/psm_"),
    title="/dev/shm is too small for what the workers share",
    remedy=_MORE_SHM,
    role=Role.CERTAIN,
)
signatures.fixed(
    "shm-too-small",
    *("Bus error", "SIGBUS", "exit code: -7", "exit code -7"),
    title="A process died of a bus error, most often because /dev/shm is full",
    remedy=_MORE_SHM,
    role=Role.ECHO,
)
signatures.fixed(
    "host-oom",
    *("OOMKilled", "oom-kill", "oom_kill event", "Out of memory: Killed process"),
    *("node running low on memory", "killed due to memory pressure", "Too large swap space"),
    *("exceeds the memory usage threshold", "DefaultCPUAllocator: can't allocate"),
    *("DefaultCPUAllocator: not enough memory", "[Errno 12] Cannot allocate memory"),
    *("Cannot allocate memory (12)", "Cannot allocate memory (os", "killed by the OOM killer"),
    "Killed signal terminated program",
    title="The host ran out of RAM, which is not the GPU's memory",
    remedy=_MORE_MEMORY,
)


@signatures.add("host-oom", "std::bad_alloc")
def failed_allocation(seen: MatchContext) -> Cause:
    if seen.entry.stage != "serving" and (release := layout_change(seen.snapshot)):
        return Cause(
            f"The extensions of {seen.this_vllm} abort with this torch",
            restore_torch(seen.snapshot),
            (f"torch {release} changed how operators are registered",),
            id="torch-abi-mismatch",
        )
    return Cause(
        "C++ code could not get memory, most often for lack of the host's RAM",
        _MORE_MEMORY,
        ("During an import, it points instead to an extension that was built for another torch",),
    )


@signatures.add("host-oom", "MemoryError")
def python_out_of_memory(seen: MatchContext) -> Cause | None:
    is_own = seen.entry.exception == "MemoryError"
    return Cause("Python could not get more of the host's RAM", _MORE_MEMORY) if is_own else None


@signatures.add("host-oom", *_KILLED, role=Role.ECHO)
def killed(seen: MatchContext) -> Cause | None:
    by_signal = re.search(
        r"^(?:\S+: line \d+: )?(?:\[\d+\]\S* )?(?:\d+ )?Killed\b"
        r"|(?i:(?:exit|exited|return)\D{0,20}?(?:code|status))[:= ]+(?:137|-9)\b"
        r"|Exited \(137\)|': -9\}|(?i:signal) ?9? \(?SIGKILL|<Signals.SIGKILL|=9/KILL",
        seen.entry.text,
    )
    # vLLM kills its own processes once one of them has failed.
    if not by_signal or seen.log.has("Got fatal signal", "Shutting down"):
        return None
    return Cause(
        "A process was killed with SIGKILL, most often for lack of the host's RAM",
        _MORE_MEMORY,
        ("The kernel log tells for certain: look for oom-kill in dmesg",),
    )


@signatures.add(
    "port-in-use",
    "Address already in use",
    "EADDRINUSE",
    "port is already allocated",
    "server socket has failed to listen",
    "server socket has failed to bind",
    "[Errno 98]",
)
def port_in_use(seen: MatchContext) -> Cause:
    port = seen.find(r"(?:port:? |', |[\d\]*]:)(\d{2,5})\b")
    if seen.has("EADDRINUSE", "server socket", "ZMQError"):
        advice = "The workers use it among themselves. Stop what an earlier run left, or give "
        advice += "each server its own VLLM_PORT"
    else:
        port = port or seen.setting("port")
        advice = "Stop the process that listens there, or choose another with --port"
    title = f"Port {port} is in use" if port else "A port that vLLM needs is in use"
    return Cause(title, Remedy(advice, (("ss", "-ltnp"),)))


@signatures.add("env-invalid", "appears to be a URI", "base 10: 'tcp://")
def port_from_a_service(_: MatchContext) -> Cause:
    return Cause(
        "VLLM_PORT holds a URI, which Kubernetes puts there for a Service named vllm",
        Remedy("Rename the Service, or set enableServiceLinks: false in the pod"),
    )


@signatures.add(
    "env-invalid",
    *("ValueError", "VLLM_USE_V1=1 is not supported", "envs.VLLM_USE_V1=", "assert envs.VLLM_"),
    *("Unrecognized CachingAllocator option", "Expandable segments are not compatible"),
)
def invalid_variable(seen: MatchContext) -> Cause | None:
    frames = seen.entry.frames
    name = seen.find(r"(?:for|set by|but envs\.|assert envs\.) ?(VLLM_\w+)")
    if seen.has("CachingAllocator option", "Expandable segments are not"):
        name = "PYTORCH_CUDA_ALLOC_CONF"
    elif seen.has("VLLM_USE_V1=1 is not supported"):
        name = "VLLM_USE_V1"
    elif seen.has("Unknown level: ") and any("vllm/logger" in f.path for f in seen.log.frames):
        name = "VLLM_LOGGING_LEVEL"
    elif frames and frames[-1].path.endswith("vllm/envs.py"):
        words = frames[-1].code.replace("'", '"').split('"')
        name = name or next((w for w in words if w.isupper() and "_" in w), "A VLLM_ variable")
    if name is None:
        return None
    title = f"{name} has a value that {seen.this_vllm} cannot use"
    return Cause(title, Remedy("Correct the variable, or unset it"))


signatures.fixed(
    "env-invalid",
    "Unknown vLLM environment variable",
    title="A VLLM_ variable is set that this release does not read",
    remedy=Remedy("Correct its name, or unset it. It has no effect"),
    role=Role.NOTE,
)
