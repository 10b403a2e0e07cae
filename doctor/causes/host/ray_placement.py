"""Ray has no node that fits the workers which vLLM asks it for.

Seen as: `No available node types can fulfill resource request`, `Waiting for creating a placement`
Remedy: make `VLLM_HOST_IP` the address by which Ray knows the node, or free or add GPUs.
Source: `initialize_ray_cluster` in vLLM's `ray_utils.py`, and Ray's autoscaler.
"""

import re

from doctor.analysis.logs.context import MatchContext
from doctor.findings import Cause, Match, Priority, Role
from doctor.remedies.actions import Remedy, Run

cause = Cause("ray-placement", __doc__, order=487, priority=Priority.GPU, stage="configuration")

_ADDRESS = r"(\d{1,3}(?:\.\d{1,3}){3})"
_WAITING = "Waiting for creating a placement group"
_LONG_WAIT = 60
"""Seconds. Where the GPUs are free, Ray places a group at once."""


@cause.signature(_WAITING, example=f"{_WAITING} of specs for 70 seconds.", in_info=True)
def _still_waiting(ctx: MatchContext) -> Match | None:
    if ctx.run.stage not in ("", "starting"):
        return None
    # vLLM says so after 10, 30 and 70 seconds, and the repeats are folded.
    is_long = ctx.entry.count >= 3 or (ctx.number(r"for (\d+) seconds") or 0) >= _LONG_WAIT
    lacks_gpus = ctx.log.has("exceeds the total number of available")
    return _unplaced(ctx, Role.FATAL if is_long or lacks_gpus else Role.WARNING)


@cause.signature(
    "No available node types can fulfill",
    "Cannot provide a placement group",
    "does not allocate any GPUs on the driver node",
    "Not enough resources to allocate",
    "is not included in a placement group",
    "Placement group bundle cannot have more",
    "cannot be scheduled right now",
    "cannot fit into any bundles",
    "Current node has no GPU available",
    example="ValueError: Cannot provide a placement group of [{'GPU': 1.0}] within 1800 seconds.",
)
def _unplaced(ctx: MatchContext, role: Role | None = None) -> Match:
    node = ctx.log.find(rf"node:{_ADDRESS}", "node:")
    head = ctx.log.find(rf"cluster at address: {_ADDRESS}", "Ray cluster at address")
    specs = next((o.entry.text for o in ctx.log.where("specs=")), "")
    count = len(re.findall(r"'GPU': ", specs)) if "]" in specs else 0
    cluster = f"the Ray cluster at {head}" if head else "Ray"
    wanted = f"{count} GPUs" if count > 1 else "GPUs"
    title = f"vLLM waits for {wanted} from {cluster}"
    title += f", the first on a node with the address {node}" if node else ""
    advice = (
        "See that Ray lists each node, with enough GPUs that no other job holds, and that vLLM "
        "starts on one that has a GPU. On each node, VLLM_HOST_IP must be the address that Ray "
        "lists for it"
    )
    actions = [Run(("ray", "status")), Run(("ray", "list", "nodes"))]
    evidence: tuple[str, ...] = ()
    if node and head and node != head:
        evidence = (f"vLLM takes its own address to be {node}, and Ray's head is at {head}",)
        advice += f": on the head node, {head}"
    return Match(title, Remedy(advice, actions), evidence, role)


cause.fixed_signature(
    "Could not find any running Ray instance",
    "Failed to connect to GCS",
    "Unable to connect to GCS",
    "Ray Client is not connected",
    example="ConnectionError: Could not find any running Ray instance.",
    title="vLLM looks for a Ray cluster, and its head does not answer",
    remedy=Remedy(
        "Start it with ray start --head, and see that RAY_ADDRESS names it. On one node, "
        "--distributed-executor-backend mp needs no Ray",
        [Run(("ray", "status"))],
    ),
    role=Role.GENERIC,
)
