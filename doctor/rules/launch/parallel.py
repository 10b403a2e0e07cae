"""Whether there are enough GPUs, and whether the model splits over them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from doctor.analysis.gpus import usable_gpu_count
from doctor.analysis.launch.hardware import taken_gpus
from doctor.analysis.launch.release import serving_of
from doctor.analysis.launch.settings import (
    EP,
    TP,
    Settings,
    gpus_wanted,
    launch_flags,
    settings_of,
    spans_machines,
)
from doctor.analysis.launch.splits import uneven_splits, working_sizes
from doctor.analysis.memory.budget import budget_of
from doctor.findings import Finding, Remedy, Severity
from doctor.rules import gpu_choice, gpus
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

_SILENCE = "--disable-custom-all-reduce"


@rule("too-few-gpus")
def too_few_gpus(snapshot: Snapshot) -> Iterator[Finding]:
    if spans_machines(snapshot):
        raise NotKnown("the launch may span several machines")
    container, settings = serving_of(snapshot).command.container, settings_of(snapshot)
    if container and container.gpus is None and snapshot.expected_gpus:
        yield Finding(
            Severity.WARNING,
            "The container is given no GPU",
            ("It gets none, unless NVIDIA's runtime is the default one",),
            Remedy("Pass the GPUs in", run_flags=("--gpus", "all")),
        )
    wanted = gpus_wanted(snapshot, settings)
    for finding in gpu_choice.too_few_gpus.judge(snapshot):
        usable = usable_gpu_count(snapshot) if snapshot.gpus.value else 0
        if not 0 < usable < wanted:
            yield finding
            continue
        late = "Older releases turn to Ray, and fail or wait in vllm/executor/ray_utils.py"
        yield replace(
            finding,
            title=f"The launch takes {wanted} GPUs, and {usable} can be used",
            evidence=(*finding.evidence, late),
            remedy=_with_fewer(snapshot, settings, usable) or finding.remedy,
        )


@rule("tp-indivisible")
def tp_indivisible(snapshot: Snapshot) -> Iterator[Finding]:
    settings = settings_of(snapshot)
    found = sorted(uneven_splits(snapshot, settings), key=lambda misfit: not misfit.certain)
    if not found:
        return
    sizes = working_sizes(snapshot, settings, max(settings.tp, 8))
    count, ways = max(settings.tp, settings.expert_slices), []
    flags: tuple[str, ...] = ()
    nearest = [s for s in sizes if s < settings.tp][-1:] + [s for s in sizes if s > settings.tp]
    if fitting := next((s for s in nearest if _may_fit(snapshot, settings._replace(tp=s))), None):
        ways, flags = [f"{TP} {fitting}"], (TP, str(fitting))
    elif nearest:
        ways = [f"{TP} {nearest[0]} with more or larger GPUs"]
    if all(m.in_experts for m in found) and not uneven_splits(
        snapshot, settings._replace(splits_experts=True)
    ):
        ways.append(f"expert parallelism ({EP}), which keeps each expert whole")
        flags = (EP,)
    yield Finding(
        Severity.error_if(found[0].certain),
        f"The model does not split {'' if found[0].certain else 'well '}over {count} GPUs",
        (
            *(misfit.what for misfit in found),
            f"Tensor parallel sizes that work: {', '.join(map(str, sizes)) or 'none'}",
            found[0].consequence,
        ),
        Remedy(f"Use {', or '.join(ways or ['pipeline parallelism'])}", flags=flags),
    )


@rule("pcie-custom-allreduce")
def pcie_custom_allreduce(snapshot: Snapshot) -> Iterator[Finding]:
    """Only a tensor parallel group reduces."""
    tp = settings_of(snapshot).tp
    if tp <= 2 or launch_flags(snapshot).switch(_SILENCE):
        return
    taken = taken_gpus(snapshot)
    groups = (taken[start : start + tp] for start in range(0, len(taken) - tp + 1, tp))
    yield from [found for group in groups for found in gpus.unlinked(snapshot, group)][:1]


def _may_fit(snapshot: Snapshot, settings: Settings) -> bool:
    with suppress(NotKnown):
        return budget_of(snapshot, settings, 1).cache.likely > 0
    return True


def _with_fewer(snapshot: Snapshot, settings: Settings, usable: int) -> Remedy | None:
    most = usable // gpus_wanted(snapshot, settings._replace(tp=1))
    sizes = [size for size in (1, 2, 4, 8) if size <= most]
    with suppress(NotKnown):
        sizes = working_sizes(snapshot, settings, most)
    if not sizes or not _may_fit(snapshot, settings._replace(tp=sizes[-1])):
        return None
    return Remedy(
        "Give the launch more GPUs, or split the model over those it has",
        flags=(TP, str(sizes[-1])),
    )
