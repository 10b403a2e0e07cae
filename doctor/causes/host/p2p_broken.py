"""The driver offers direct copies between two GPUs, and they corrupt data or hang.

IOMMU or PCIe ACS settings are the usual cause. With exactly two PCIe cards vLLM keeps its
own all-reduce on, which then hangs or gives garbage. `check` needs `--deep` for this.

Seen as: a hang after `vLLM is using nccl`, nonsense with tensor parallelism only, or
`peer access is not supported between these two devices`
Remedy: keep vLLM and NCCL from using direct copies.
Source: `vllm/distributed/device_communicators/custom_all_reduce_utils.py`.
"""

from collections.abc import Iterator

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.trials import is_broken_copy, last_output, require_tried, trials_of
from doctor.findings import Cause, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy, SetFlag
from doctor.remedies.variables import DISABLE_P2P
from doctor.snapshot.model import Snapshot

cause = Cause(
    "p2p-broken", __doc__, order=480, tags=Tag.GPU_TOPOLOGY, priority=Priority.DISTRIBUTED
)


@cause.rule("deep")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    if broken := [
        trial for trial in trials_of(snapshot, "peer") if trial.failed and is_broken_copy(trial)
    ]:
        yield Finding(
            Severity.error_if(snapshot.expected_gpus != 1),
            "Direct copies between the GPUs do not work",
            tuple(line for t in broken for line in (f"{t.name}: {t.reason}", *last_output(t))),
            DISABLE_P2P,
        )
    require_tried(snapshot, "peer")


cause.fixed_signature(
    "peer access is not supported",
    "peer mapping resources exhausted",
    "cudaErrorPeerAccessUnsupported",
    "failed to peer with device",
    example="RuntimeError: CUDA error: peer access is not supported between these two devices",
    title="vLLM tried direct (P2P) access between GPUs that do not offer it",
    remedy=DISABLE_P2P,
)


@cause.signature(
    "custom_all_reduce.cuh",
    "testing peer-to-peer",
    example="Failed: Cuda error custom_all_reduce.cuh:453 'invalid argument'",
    role=Role.SECONDARY,
)
def _custom_all_reduce(ctx: MatchContext) -> Match | None:
    # An illegal access by any earlier kernel surfaces here too.
    if ctx.has("illegal"):
        return None
    advice = "Leave the all-reduce to NCCL, or take expandable_segments out of "
    advice += "PYTORCH_CUDA_ALLOC_CONF. If NCCL then hangs, set NCCL_P2P_DISABLE=1"
    remedy = Remedy(advice, [SetFlag("--disable-custom-all-reduce")])
    return Match("vLLM's own all-reduce could not use direct (P2P) access between the GPUs", remedy)
