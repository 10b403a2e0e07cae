"""Remedies that change a variable."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from posixpath import join, normpath

from doctor.findings import Remedy
from doctor.snapshot.machine import Gpu
from doctor.snapshot.model import Snapshot

THROUGH_THE_HOST = Remedy(
    "Go through host memory. It is slower, and right",
    env={"NCCL_P2P_DISABLE": "1"},
    flags=("--disable-custom-all-reduce",),
)


def without_entries(
    snapshot: Snapshot, variable: str, unwanted: Callable[[str], bool], summary: str
) -> Remedy:
    """`unwanted` is given each entry as an absolute path."""
    value = snapshot.env.require().get(variable, "")
    entries = value.replace(":", " ").split() if variable == "LD_PRELOAD" else value.split(":")
    cwd = snapshot.cwd.value or "/"
    kept = [
        entry
        for entry in entries
        if not unwanted(normpath(entry if entry.startswith("~") else join(cwd, entry)))
    ]
    return Remedy(summary, env={variable: ":".join(kept)})


def with_first(snapshot: Snapshot, variable: str, entry: str, summary: str) -> Remedy:
    rest = snapshot.env.require().get(variable)
    return Remedy(summary, env={variable: f"{entry}:{rest}" if rest else entry})


def only_these_gpus(gpus: Iterable[Gpu], summary: str) -> Remedy:
    """By number, which every vLLM reads, and so with the order fixed to NVML's."""
    numbers = ",".join(str(gpu.index) for gpu in gpus)
    return Remedy(summary, env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": numbers})
