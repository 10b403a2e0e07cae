"""Whether the launch gets the GPUs that it is meant to, and has them to itself."""

from __future__ import annotations

from collections.abc import Iterator

from doctor.analysis.gpus import (
    is_crowded,
    launch_size,
    memory_taken,
    numbered,
    others_on,
    selection,
    usable_gpu_count,
    visible_gpus,
)
from doctor.analysis.sizes import amount
from doctor.analysis.stack import describe_vllm, has_source_trait, require_nvidia
from doctor.data import nvml
from doctor.data.source_traits import PLATFORM_READS_ONLY_GPU_NUMBERS, READS_ONLY_GPU_NUMBERS
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.variables import only_these_gpus
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Gpu, GpuProcess
from doctor.snapshot.model import Snapshot

_VARIABLE = "CUDA_VISIBLE_DEVICES"
# Left for the CUDA context, which is made before vLLM measures what is free.
_HEADROOM = 1 << 30
_LEAST_USEFUL_PERCENT = 30


@rule("visible-devices")
def visible_devices(snapshot: Snapshot) -> Iterator[Finding]:
    """`CUDA_VISIBLE_DEVICES` does not select what it seems to, or this vLLM cannot read it.

    Older releases take only numbers, while Slurm, Kubernetes and MIG hand out UUIDs. CUDA
    drops an entry that it cannot place, and all that follow. A GPU in MIG mode can be used only
    through one of its instances.

    Seen as: `invalid literal for int() with base 10: 'GPU-`, `'MIG-`, `invalid device ordinal`
    Remedy: name the same GPUs by number.
    Source: `device_id_to_physical_device_id` in the installed vLLM.
    """
    require_nvidia(snapshot)
    value = snapshot.env.require().get(_VARIABLE)
    gpus, dropped = selection(snapshot)
    entries = value.split(",")[: len(gpus)] if value else []
    words = [entry for entry in entries if not entry.strip().lstrip("+").isdecimal()]
    if words and has_source_trait(
        snapshot, READS_ONLY_GPU_NUMBERS, PLATFORM_READS_ONLY_GPU_NUMBERS
    ):
        yield Finding(
            Severity.error_if(words[0] in entries[: launch_size(snapshot)]),
            f"{describe_vllm(snapshot)} reads only numbers in {_VARIABLE}",
            (f"It is {value!r}", f"vLLM passes {words[0]!r} to int()"),
            _by_number(snapshot, gpus, words),
        )
    elif any(entry not in ("", "-1") for entry in dropped):
        count = len(snapshot.gpus.require())
        yield Finding(
            Severity.WARNING,
            f"CUDA ignores {','.join(dropped)!r} in {_VARIABLE}",
            (
                f"It is {value!r}, and CUDA stops at {dropped[0]!r}",
                f"The GPUs are numbered 0 to {count - 1}",
            ),
            Remedy("Name only GPUs that exist", env={_VARIABLE: ",".join(entries)}),
            follows=("no-gpu-visible",),
            subject=f"{dropped[0]!r} names no GPU",
        )
    if empty := [gpu for gpu in gpus if gpu.mig and gpu.mig_instances == ()]:
        yield Finding(
            Severity.error_if(len(empty) == len(gpus)),
            f"MIG is on for {numbered(empty)}, with no instance to run on",
            ("NVML lists no MIG device there",),
            Remedy(
                "Create an instance with nvidia-smi mig, or have MIG turned off",
                (("nvidia-smi", "mig", "--list-gpu-instance-profiles"),),
            ),
        )


@rule("too-few-gpus")
def too_few_gpus(snapshot: Snapshot) -> Iterator[Finding]:
    """Fewer GPUs are visible than the launch takes, or than `--expect-gpus` demands.

    Seen as: `World size (...) is larger than the number of available GPUs`
    Remedy: show the hidden GPUs, or give the job more.
    Source: NVML, and `CUDA_VISIBLE_DEVICES`.
    """
    expected = snapshot.expected_gpus
    if not expected:
        return
    require_nvidia(snapshot)
    present = snapshot.gpus.optional() or ()
    usable = usable_gpu_count(snapshot) if present else 0
    if usable >= expected:
        return
    if present and sum(len(g.mig_instances or "1") for g in visible_gpus(snapshot)) >= expected:
        raise NotKnown("whether one launch can span these MIG instances is not known")
    value = snapshot.env.require().get(_VARIABLE)
    lines = [f"NVML lists {len(present)}"]
    lines += [f"{_VARIABLE} is {value!r}"] * (value is not None)
    yield Finding(
        Severity.ERROR,
        f"{usable} of the {expected} expected GPUs can be used",
        tuple(lines),
        Remedy(f"Name {expected} GPUs in {_VARIABLE}, or ask the scheduler that sets it for more")
        if value is not None and len(present) >= expected
        else Remedy("Give the job or container more GPUs, or launch with fewer"),
        follows=("no-gpu-visible", "visible-devices"),
        subject=f"{usable} of {expected}",
    )


@rule("gpu-busy")
def gpu_busy(snapshot: Snapshot) -> Iterator[Finding]:
    """Another process holds so much of a GPU that vLLM's default share does not fit.

    vLLM asks for nine tenths of a GPU or more. The process that `--pid` names, and its children,
    are not counted. `preflight` judges the launch's own share.

    Seen as: `Free memory on device ... is less than desired GPU memory utilization`,
    `CUDA-capable device(s) is/are busy or unavailable`
    Remedy: use a free GPU, wait for the other process, or ask for a smaller share.
    Source: NVML, and `gpu_memory_utilization` in vLLM's `CacheConfig`.
    """
    require_nvidia(snapshot)
    gpus = visible_gpus(snapshot)
    # The figures of a GPU in MIG mode are the sum of all its tenants.
    busy = [gpu for gpu in gpus if not gpu.mig and _is_busy(gpu, snapshot)]
    if not busy:
        return
    launch = snapshot.launch.value
    ours_seen = any(others_on(gpu, snapshot) != list(gpu.processes) for gpu in gpus)
    if launch and launch.holds_gpu and not ours_seen:
        raise NotKnown(f"the driver does not say how much of the GPUs process {launch.pid} holds")
    lines, host = [occupied(gpu, snapshot) for gpu in busy], snapshot.host.value
    if host and host.container and any(gpu.processes for gpu in busy):
        lines.append("In a container the driver may give the host's pids, so a name can be wrong")
    yield Finding(
        Severity.WARNING,
        f"{numbered(busy)} {'is' if len(busy) == 1 else 'are'} in use already",
        tuple(lines),
        _make_room(snapshot, gpus, busy),
    )


def _by_number(snapshot: Snapshot, gpus: tuple[Gpu, ...], words: list[str]) -> Remedy:
    if not any(word.strip().startswith("MIG-") for word in words):
        return only_these_gpus(gpus, "Name the same GPUs by number")
    if sum(len(gpu.mig_instances or "??") for gpu in snapshot.gpus.require()) == 1:
        return Remedy("This is the only instance, so it need not be named", env={_VARIABLE: ""})
    return Remedy(
        "A MIG instance has no number. Run in a container that is given only this instance, with "
        f"{_VARIABLE} unset, or use a newer vLLM"
    )


def is_locked(gpu: Gpu, snapshot: Snapshot) -> bool:
    # With MPS, its server is the one process, and lets others in.
    others = [p for p in others_on(gpu, snapshot) if "mps" not in (p.name or "mps")]
    return gpu.compute_mode == nvml.EXCLUSIVE_PROCESS and bool(others)


def _is_busy(gpu: Gpu, snapshot: Snapshot) -> bool:
    return is_locked(gpu, snapshot) or is_crowded(gpu, memory_taken(gpu, snapshot))


def occupied(gpu: Gpu, snapshot: Snapshot) -> str:
    others = sorted(others_on(gpu, snapshot), key=lambda process: -(process.memory or 0))
    who = ", ".join(map(_who, others[:3])) or "a process that cannot be seen from here"
    if is_locked(gpu, snapshot):
        return f"GPU {gpu.index} admits one process, and has {who}"
    taken = f"{amount(memory_taken(gpu, snapshot))} of {amount(gpu.memory_total or 0)}"
    return f"GPU {gpu.index}: {taken} is held by {who}"


def _who(process: GpuProcess) -> str:
    return f"pid {process.pid}" + (f" ({process.name})" if process.name else "")


def _make_room(snapshot: Snapshot, gpus: tuple[Gpu, ...], busy: list[Gpu]) -> Remedy:
    free = [gpu for gpu in gpus if gpu not in busy and not gpu.mig]
    if len(free) >= launch_size(snapshot):
        return only_these_gpus(free, "Use the free GPUs")
    wait = "Wait for that process, or stop it if it is yours"
    if any(is_locked(gpu, snapshot) for gpu in busy):
        return Remedy(wait)
    totals = ((gpu.memory_total or 1, memory_taken(gpu, snapshot)) for gpu in busy)
    percent = min(100 * (total - taken - _HEADROOM) // total for total, taken in totals)
    if percent < _LEAST_USEFUL_PERCENT:
        return Remedy(wait)
    return Remedy(
        f"{wait}. If the model fits in the rest, ask for no more than that",
        flags=("--gpu-memory-utilization", f"{percent / 100:.2f}"),
    )
