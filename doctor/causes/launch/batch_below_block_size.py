"""A hybrid model's cache block is larger than one batch may be.

Seen as: `block_size (2096) must be <= max_num_batched_tokens (2048)`
Remedy: raise `--max-num-batched-tokens` to the block size.
Source: `vllm/config/vllm.py` in 0.17.0 to 0.26.0, and the report at
https://github.com/vllm-project/vllm/issues/34445.
"""

from collections.abc import Iterator

from doctor.analysis.launch.model_config import context_limits
from doctor.analysis.launch.release import UNKNOWN_RELEASE, has_trait
from doctor.analysis.launch.scheduling import limits_of
from doctor.analysis.launch.settings import BATCH, launch_flags, settings_of
from doctor.analysis.launch.shape import shape_of
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.memory.kv_cache import caches_prefixes_of_a_hybrid, hybrid_block
from doctor.data.launch_traits import BLOCK_MUST_FIT_BATCH
from doctor.findings import Cause, Finding, Match, Priority, Severity, Tag
from doctor.remedies.actions import Remedy, SetFlag
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

cause = Cause(
    "batch-below-block-size",
    __doc__,
    order=420,
    tags=Tag.DEPENDS_ON_RELEASE | Tag.STOPS_LOADING,
    priority=Priority.MEMORY_BUDGET,
)


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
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
        raise NotKnown(UNKNOWN_RELEASE)
    yield Finding(
        Severity.error_if(
            shape_of(snapshot).familiar and (BATCH in launch_flags(snapshot) or snapshot.gpus.value)
        ),
        f"This hybrid model's cache blocks hold {block} tokens, and a batch only {batch}",
        (
            "A block of attention is made as large as the state of one recurrent layer",
            "With prefix caching, this release asserts that it fits, in vllm/config/vllm.py",
        ),
        Remedy(
            "Allow batches of one block, or turn prefix caching off", [SetFlag(BATCH, str(block))]
        ),
    )


@cause.signature(
    "must be <= max_num_batched_tokens",
    example="AssertionError: block_size (4176) must be <= max_num_batched_tokens (2048).",
)
def _failed_assertion(ctx: MatchContext) -> Match | None:
    if not (block := ctx.find(r"block_size \((\d+)\)")):
        return None
    return Match(
        f"This hybrid model's cache blocks hold {block} tokens, more than one batch may have",
        Remedy(
            "Allow batches of at least one block, or turn prefix caching off",
            [SetFlag("--max-num-batched-tokens", block)],
        ),
    )
