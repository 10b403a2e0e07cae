"""A trainer cannot reach its vLLM server, or cannot send it new weights.

Seen as: `Server is not up yet`, `The vLLM server can't be reached`, an error in `init_communicator`
Remedy: start the server first, on GPUs of its own, and give the trainer its address.
Source: `vllm_client.py` in trl 0.17.0, 0.24.0 and 1.21.0. ms-swift's client has the same names.
"""

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import distribution_at
from doctor.findings import Cause, Match, Role
from doctor.remedies.actions import Remedy, Run

cause = Cause("trainer-server-link", __doc__, order=488)

_CLIENT = ("vllm_client.py",)
_SYNC = (
    "init_communicator",
    "update_named_param",
    "init_weight_update_group",
    "init_weight_transfer",
    "stateless_init_process_group",
)
_HOST = r"[A-Za-z\d][\w.-]{0,80}"
_START_IT = (
    "Start the server before the trainer, on other GPUs, with the command of your trainer's "
    "release (trl vllm-serve, swift rollout), and see in its own log that it came up. Give the "
    "trainer its host and port, and list that host in NO_PROXY. To do without a server, choose "
    "the trainer's colocate mode"
)


@cause.signature(
    "Server is not up yet", example="Server is not up yet. Retrying in 2.0 seconds", in_info=True
)
def _waiting(ctx: MatchContext) -> Match | None:
    if ctx.log.has("Server is up!"):
        return None
    where = _address(ctx) or "the address in its settings, by default port 8000 of this machine"
    title = f"The trainer waits for its vLLM server, and nothing answers at {where}"
    return Match(title, Remedy(_START_IT), role=Role.WARNING)


@cause.signature(
    "vLLM server can't be reached",
    "Servers not reachable after",
    example="ConnectionError: The vLLM server can't be reached at 10.0.0.2:8000 after 240 seconds.",
)
def _unreachable(ctx: MatchContext) -> Match:
    address = _address(ctx)
    title = (
        f"{_trainer(ctx)} gets no answer from its vLLM server{f' at {address}' if address else ''}"
    )
    probe = (
        [Run(("curl", "--include", "--location", f"http://{address}/health"))] if address else []
    )
    return Match(title, Remedy(_START_IT, probe))


@cause.signature(
    "Error",
    "Exception",
    example="torch.distributed.DistNetworkError: The client socket has timed out after 300s",
    example_frame="trl/extras/vllm_client.py:init_communicator",
)
def _in_the_client(ctx: MatchContext) -> Match | None:
    if not ctx.entry.exception:
        return None
    links = [link for link in ctx.chain if link.within(*_CLIENT, *_SYNC)]
    if not links:
        return None
    trainer, address = _trainer(links[-1]), _address(ctx)
    at = f" at {address}" if address else ""
    if ctx.has("Duplicate GPU", "same CUDA device", "invalid usage"):
        advice = "Give the server and the trainer different GPUs, by CUDA_VISIBLE_DEVICES"
        return Match(f"{trainer} and its vLLM server cannot form an NCCL group", Remedy(advice))
    if ctx.has("Request failed: 404", "The vLLM server at"):
        advice = "Start the server as the documentation of this trainer's release says"
        return Match(f"The vLLM server{at} lacks what {trainer} asks of it", Remedy(advice))
    is_network = ctx.has(
        "Connection", "socket", "timed out", "Timeout", "NCCL", "DistStore", "Gloo"
    )
    if is_network and links[-1].within(*_SYNC):
        advice = (
            "They meet on a second port, by default 51216 of the server. Open it between them, "
            "and restart the server if an earlier trainer held it. With several network "
            "interfaces, set NCCL_SOCKET_IFNAME on both sides"
        )
        title = f"{trainer} and its vLLM server wait for each other{at} to exchange weights"
        return Match(title, Remedy(advice))
    return _unreachable(links[-1]) if is_network else None


def _trainer(ctx: MatchContext) -> str:
    paths = (frame.path for frame in ctx.entry.frames if frame.path.endswith(_CLIENT))
    name = distribution_at(ctx, next(paths, ""))
    return f"The trainer ({name})" if name else "The trainer"


def _address(ctx: MatchContext) -> str | None:
    patterns = (
        rf"(?:reached|server) at (?:http://)?({_HOST}:\d{{1,5}})",
        rf"host='({_HOST}', port=\d{{1,5}})",
        rf"connect to \(({_HOST}, \d{{1,5}})\)",
    )
    cues = ("reached at", "server at", "host='", "connect to (")
    found = next(filter(None, (ctx.log.find(pattern, *cues) for pattern in patterns)), None)
    return found and found.replace("', port=", ":").replace(", ", ":")
