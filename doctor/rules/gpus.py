"""How the GPUs relate to each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

from doctor.analysis.gpus import visible_gpus
from doctor.analysis.stack import require_nvidia
from doctor.findings import Finding, Remedy, Severity
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Gpu
from doctor.snapshot.model import Snapshot


@rule("mixed-gpus")
def mixed_gpus(snapshot: Snapshot) -> Iterator[Finding]:
    """The GPUs are of different models, and CUDA may number them unlike nvidia-smi.

    By default CUDA lists the fastest card first, and NVML goes by PCI address. vLLM uses both
    numberings, so it may choose kernels for one card and run them on another. A card that
    `CUDA_VISIBLE_DEVICES` hides still counts.

    Seen as: `Detected different devices in the system`
    Remedy: set `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
    Source: `log_warnings` in `vllm/platforms/cuda.py`.
    """
    require_nvidia(snapshot)
    env = snapshot.env.require()
    models = Counter(gpu.name for gpu in snapshot.gpus.require())
    if len(models) < 2 or env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return
    summary = "Number the GPUs as nvidia-smi does"
    if env.get("CUDA_VISIBLE_DEVICES", "")[:1].isdigit():
        summary += ". This can change which cards CUDA_VISIBLE_DEVICES selects, so check it"
    yield Finding(
        Severity.WARNING,
        f"{len(models)} GPU models are installed, and their order is not fixed",
        (
            *(f"{count} x {name}" for name, count in sorted(models.items())),
            "vLLM may read one card's properties and run on another",
        ),
        Remedy(summary, env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}),
    )


@rule("pcie-custom-allreduce")
def pcie_custom_allreduce(snapshot: Snapshot) -> Iterator[Finding]:
    """More than two GPUs are visible, and NVLink does not join every pair.

    With tensor parallelism over more than two such GPUs, vLLM turns its own all-reduce off and
    falls back to NCCL. Results are the same; each decoding step takes somewhat longer.

    Seen as: `Custom allreduce is disabled because it's not supported on more than two PCIe-only`
    Remedy: none is needed. `--disable-custom-all-reduce` silences vLLM's warning.
    Source: `vllm/distributed/device_communicators/custom_all_reduce.py`.
    """
    require_nvidia(snapshot)
    yield from unlinked(snapshot, visible_gpus(snapshot))


def unlinked(snapshot: Snapshot, group: Sequence[Gpu]) -> Iterator[Finding]:
    gpus = [gpu for gpu in group if not gpu.mig]
    if len(gpus) <= 2:
        return
    links = {(link.first, link.second): link for link in snapshot.peer_links.require()}
    pairs = list(combinations(sorted(gpu.index for gpu in gpus), 2))
    if not all(pair in links for pair in pairs):
        raise NotKnown("the links between the GPUs are not known")
    # vLLM also takes an NVML error for no.
    if apart := [pair for pair in pairs if not links[pair].nvlink]:
        yield Finding(
            Severity.WARNING,
            f"Across these {len(gpus)} GPUs, vLLM's custom all-reduce is off",
            (
                f"{len(apart)} of {len(pairs)} GPU pairs have no NVLink, such as "
                f"{apart[0][0]} and {apart[0][1]}",
                "With tensor parallelism over more than two of them, vLLM falls back to NCCL",
                "What is lost is some decoding speed; the results are the same",
            ),
            Remedy(
                "Nothing is broken. Use tensor parallelism of 2 if the model fits, or accept "
                "NCCL and silence vLLM's warning",
                flags=("--disable-custom-all-reduce",),
            ),
        )
