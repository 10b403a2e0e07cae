"""The workers cannot connect to each other through NCCL or Gloo.

`check` needs `--deep` for this, and tries only this machine's GPUs.

Seen as: `NCCL error: unhandled system error`, `Bootstrap : no socket interface found`
Remedy: launch with `NCCL_DEBUG=INFO`, and check the `NCCL_*` variables that are set.
Source: an all-reduce by `torch.distributed`, with one process on each GPU.
"""

from collections.abc import Iterator

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.trials import last_output, require_tried, trial_title, trials_of
from doctor.causes.host import p2p_broken, shm_too_small
from doctor.findings import Cause, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy, SetEnv
from doctor.snapshot.model import Snapshot

cause = Cause("nccl-network", __doc__, order=485, priority=Priority.DISTRIBUTED)

_INTERFACES = Remedy(
    "On every node, before Ray or vLLM starts, name the interface that joins them in "
    "NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME, and the node's own address in VLLM_HOST_IP. Open "
    "the firewall between them. NCCL_IB_DISABLE=1 tells whether InfiniBand is at fault",
    [SetEnv("NCCL_DEBUG", "INFO")],
)


@cause.rule("deep")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    for trial in trials_of(snapshot, "all-reduce"):
        if trial.failed:
            env = snapshot.env.require()
            settings = [f"{name} is {env[name]!r}" for name in env if name.startswith("NCCL_")]
            yield Finding(
                Severity.error_if(snapshot.expected_gpus != 1),
                trial_title(trial),
                (*trial.detail, *last_output(trial), *settings),
                Remedy("Have NCCL say why, and run --deep again", [SetEnv("NCCL_DEBUG", "INFO")]),
                follows=(p2p_broken.cause, Tag.BREAKS_CUDA),
                trial=trial,
            )
    require_tried(snapshot, "all-reduce")


cause.fixed_signature(
    "connectFullMesh failed",
    "no socket interface found",
    "Unable to find address for",
    "socketStartConnect",
    "ZMQError: Cannot assign requested address",
    "socketPollConnect",
    "NET/IB : Got completion",
    "Call to ibv_",
    "Every node should have a unique IP",
    "Unable to resolve hostname to a (local) address",
    "Unable to find interface for",
    "NET/Socket : no interface found",
    "Failed to initialize any NET",
    example="RuntimeError: Gloo connectFullMesh failed with no error",
    title="The workers cannot reach each other over the network",
    remedy=_INTERFACES,
)


@cause.signature(
    "client socket has timed out",
    "client socket has failed to connect to any",
    "DistStoreError",
    "DistNetworkError",
    "seconds waiting for clients",
    "ncclSystemError",
    "unhandled system error",
    "Socket Timeout",
    "ncclInternalError",
    "remote process exited",
    "NCCL error: internal error",
    "ncclRemoteError",
    example="DistBackendError: NCCL error: unhandled system error",
    role=Role.SECONDARY,
)
def _failed_to_connect(_: MatchContext) -> Match:
    return Match(
        "The workers failed to connect to each other",
        _INTERFACES,
        follows=(shm_too_small.cause, p2p_broken.cause),
    )


@cause.inference(example="RuntimeError: [gloo/transport/tcp/pair.cc:1] Timed out waiting for recv")
def _in_the_transport(ctx: MatchContext) -> Match | None:
    """Once it serves, a worker that waits in vain has more likely lost its peer to a crash."""
    of_the_transport = ctx.says("gloo/transport", "TCPStore", "c10d/socket")
    return _failed_to_connect(ctx) if of_the_transport and ctx.entry.stage != "serving" else None
