"""The model does not split evenly over this many GPUs.

Attention heads must divide by the tensor parallel size, and each quantized shard must hold
whole groups or blocks.

Seen as: `must be divisible by tensor parallel size`, `is not divisible by`
Remedy: a size that divides them, pipeline parallelism, or expert parallelism.
Source: `verify_with_parallel_config` in vLLM's `ModelConfig`, and its quantization layers.
"""

from collections.abc import Iterator
from math import gcd

from doctor.analysis.launch.settings import EP, TP, settings_of
from doctor.analysis.launch.splits import uneven_splits, working_sizes
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.refusals import refusal_of
from doctor.analysis.memory.headroom import may_fit
from doctor.findings import Cause, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy, SetFlag
from doctor.snapshot.model import Snapshot

cause = Cause("tp-indivisible", __doc__, order=400, tags=Tag.STOPS_LOADING, priority=Priority.MODEL)


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    settings = settings_of(snapshot)
    found = sorted(uneven_splits(snapshot, settings), key=lambda split: not split.certain)
    if not found:
        return
    sizes = working_sizes(snapshot, settings, max(settings.tp, 8))
    count, ways = max(settings.tp, settings.expert_slices), []
    flags = []
    nearest = [s for s in sizes if s < settings.tp][-1:] + [s for s in sizes if s > settings.tp]
    if fitting := next((s for s in nearest if may_fit(snapshot, settings._replace(tp=s))), None):
        ways, flags = [f"{TP} {fitting}"], [SetFlag(TP, str(fitting))]
    elif nearest:
        ways = [f"{TP} {nearest[0]} with more or larger GPUs"]
    if all(m.in_experts for m in found) and not uneven_splits(
        snapshot, settings._replace(splits_experts=True)
    ):
        ways.append(f"expert parallelism ({EP}), which keeps each expert whole")
        flags = [SetFlag(EP)]
    yield Finding(
        Severity.error_if(found[0].certain),
        f"The model does not split {'' if found[0].certain else 'well '}over {count} GPUs",
        (
            *(split.what for split in found),
            f"Tensor parallel sizes that work: {', '.join(map(str, sizes)) or 'none'}",
            found[0].consequence,
        ),
        Remedy(f"Use {', or '.join(ways or ['pipeline parallelism'])}", flags),
    )


@cause.signature(
    "must be divisible by tensor parallel size",
    example="ValueError: attention heads (28) must be divisible by tensor parallel size (8).",
)
def _heads_do_not_split(ctx: MatchContext) -> Match:
    heads, size = ctx.number(r"heads \((\d+)\)"), ctx.number(r"parallel size \((\d+)\)")
    fitting = next((n for n in range(min(size or 0, 64), 0, -1) if heads and heads % n == 0), None)
    return Match(
        f"The model's {heads} attention heads do not split over {size} GPUs"
        if fitting
        else "The model's attention heads do not split over this many GPUs",
        Remedy(
            f"Choose a {TP} that divides them. --pipeline-parallel-size takes any number",
            [SetFlag(TP, str(fitting))] if fitting else [],
        ),
    )


@cause.signature(
    "is not divisible by",
    "not aligned with the quantized weight shape",
    "must divisible by BLOCK",
    # An assertion that is pasted without its frame.
    "tp_size == 0",
    "assert tp_size %",
    "% group_size == 0",
    "must be divisible by ep_size",
    "Invalid thread config",
    "% self.quant_config.group",
    "must be divisible by the number of",
    example="AssertionError: 96 is not divisible by 128",
)
def _shards_do_not_split(ctx: MatchContext) -> Match | None:
    # This stops a start, so a server that came up before was another launch.
    size = None if ctx.entry.stage == "serving" else ctx.int_setting("tensor_parallel_size")
    if size == 1:
        return None
    shard, block = ctx.number(r"= (\d+) is not div"), ctx.number(r"by [\w ]+ = (\d+)")
    # The shard must grow by this factor to hold whole blocks.
    factor = block // gcd(shard, block) if shard and block else None
    fitting = size // factor if size and factor and size % factor == 0 else None
    smaller = f"Divide {TP} by {factor}" if factor and factor <= 8 else f"Lower {TP}"
    return Match(
        "The model's heads or quantized blocks do not split evenly over this many GPUs",
        Remedy(
            f"{smaller}, and give spare GPUs to --pipeline-parallel-size. For a mixture of "
            "experts, --enable-expert-parallel keeps each expert whole",
            [SetFlag(TP, str(fitting))] if fitting else [],
        ),
    )


@cause.inference(
    example="ValueError: Tensor parallel size 16 is greater than the number of experts 8.",
    role=Role.GENERIC,
    priority=Priority.ARCHITECTURE,
)
def _refused_for_the_split(ctx: MatchContext) -> Match | None:
    refusal = refusal_of(ctx)
    if not refusal or refusal.site.options != {TP: "value"}:
        return None
    by_words = ctx.has("divisible", "greater than the number of", "divides")
    return _shards_do_not_split(ctx) if refusal.site.subject == "divisibility" or by_words else None
