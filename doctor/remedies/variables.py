"""Remedies that change a variable."""

from collections.abc import Callable, Iterable
from posixpath import join, normpath

from doctor.remedies.actions import Remedy, SetEnv, SetFlag
from doctor.snapshot.machine import Gpu
from doctor.snapshot.model import Snapshot

DISABLE_P2P = Remedy(
    "Go through host memory. It is slower, and right",
    [SetEnv("NCCL_P2P_DISABLE", "1"), SetFlag("--disable-custom-all-reduce")],
)


def without_entries(
    snapshot: Snapshot, variable: str, unwanted: Callable[[str], bool], summary: str
) -> Remedy:
    """Take entries off a path list. `unwanted` is given each one as an absolute path."""
    value = snapshot.env.require().get(variable, "")
    entries = value.replace(":", " ").split() if variable == "LD_PRELOAD" else value.split(":")
    cwd = snapshot.cwd.value or "/"
    kept = [
        entry
        for entry in entries
        if not unwanted(normpath(entry if entry.startswith("~") else join(cwd, entry)))
    ]
    return Remedy(summary, [SetEnv(variable, ":".join(kept))])


def with_first(snapshot: Snapshot, variable: str, entry: str, summary: str) -> Remedy:
    """Put an entry at the front of a path list."""
    rest = snapshot.env.require().get(variable)
    return Remedy(summary, [SetEnv(variable, f"{entry}:{rest}" if rest else entry)])


def only_these_gpus(gpus: Iterable[Gpu], summary: str) -> Remedy:
    """Select GPUs by number, which every vLLM reads, with their order fixed to NVML's."""
    numbers = ",".join(str(gpu.index) for gpu in gpus)
    return Remedy(
        summary,
        [SetEnv("CUDA_DEVICE_ORDER", "PCI_BUS_ID"), SetEnv("CUDA_VISIBLE_DEVICES", numbers)],
    )
