"""Launches that meet a known bug or assertion of their release."""

from __future__ import annotations

import re
from collections.abc import Iterator

from doctor.analysis.launch.model_config import context_limits, model_of, whole_config
from doctor.analysis.launch.precision import dtype_of, method_of, quant_format_of
from doctor.analysis.launch.release import has_trait, version_of
from doctor.analysis.launch.scheduling import limits_of
from doctor.analysis.launch.settings import BATCH, launch_flags, settings_of
from doctor.analysis.launch.shape import shape_of
from doctor.analysis.memory.kv_cache import caches_prefixes_of_a_hybrid, hybrid_block
from doctor.analysis.packages import satisfies
from doctor.data.known_bugs import KNOWN_BUGS, Trigger
from doctor.data.launch_traits import BLOCK_MUST_FIT_BATCH
from doctor.findings import Finding, Remedy, Severity
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

_NO_VERSION = "which release of vLLM this is, is not known"


@rule("known-vllm-bug")
def known_vllm_bug(snapshot: Snapshot) -> Iterator[Finding]:
    version, packing = version_of(snapshot), quant_format_of(snapshot)
    met = [
        (bug, bug.trigger) for bug in KNOWN_BUGS if bug.trigger and _meets(snapshot, bug.trigger)
    ]
    for bug, trigger in met:
        if bug.versions and not (version and satisfies(version, bug.versions)):
            continue
        summary = ". ".join(
            filter(None, (bug.way_round, bug.mended and f"vLLM {bug.mended} mends it"))
        )
        barred = packing and packing.settings.values.get(trigger.no_way_round_with)
        lines = [f"It hits vLLM {bug.versions}"] * bool(bug.versions) + [
            f"Reported in {bug.source}"
        ]
        lines += [f"vLLM raises it in {trigger.raised_in}"] * bool(trigger.raised_in)
        yield Finding(
            Severity.error_if(trigger.raised_in),
            bug.summary,
            tuple(lines),
            Remedy(summary, flags=() if barred else bug.flags),
            id=trigger.reported_as,
        )
    if not version and any(bug.versions for bug, _ in met):
        raise NotKnown(_NO_VERSION)


@rule("batch-below-block-size")
def batch_below_block_size(snapshot: Snapshot) -> Iterator[Finding]:
    recurrent, settings = shape_of(snapshot).recurrent, settings_of(snapshot)
    if not (recurrent and caches_prefixes_of_a_hybrid(snapshot)):
        return
    # Mamba models keep every state instead, unless they are told to align.
    aligns = recurrent.is_delta or launch_flags(snapshot).text("--mamba-cache-mode") == "align"
    block, asserts = (
        hybrid_block(snapshot, settings),
        has_trait(snapshot, BLOCK_MUST_FIT_BATCH),
    )
    batch = limits_of(snapshot, settings.length or context_limits(snapshot)[0]).tokens
    if not aligns or block <= batch or asserts is False:
        return
    if asserts is None:
        raise NotKnown(_NO_VERSION)
    yield Finding(
        Severity.error_if(
            shape_of(snapshot).familiar and (BATCH in launch_flags(snapshot) or snapshot.gpus.value)
        ),
        f"This hybrid model's cache blocks hold {block} tokens, and a batch only {batch}",
        (
            "A block of attention is made as large as the state of one recurrent layer",
            "With prefix caching, this release asserts that it fits, in vllm/config/vllm.py",
        ),
        Remedy("Allow batches of one block, or turn prefix caching off", flags=(BATCH, str(block))),
    )


def _meets(snapshot: Snapshot, trigger: Trigger) -> bool:
    if not whole_config(snapshot).text("model_type").startswith(trigger.model_types):
        return False
    tensors = (re.search(trigger.tensor, tensor.name) for tensor in model_of(snapshot).tensors)
    packing = quant_format_of(snapshot)
    return (
        (not trigger.methods or method_of(snapshot) in trigger.methods)
        and trigger.dtype in ("", dtype_of(snapshot))
        and (trigger.has_experts is None or trigger.has_experts == bool(shape_of(snapshot).experts))
        and (not trigger.tensor or any(tensors))
        and not (packing and packing.settings.values.get(trigger.unless))
    )
