"""Workers that do not find each other. The wording is that of NCCL, Gloo, c10d and vLLM."""

from __future__ import annotations

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.variables import THROUGH_THE_HOST
from doctor.rules.logs.signature import Cause, Role, Signatures

signatures = Signatures()

_INTERFACES = Remedy(
    "On every node, before Ray or vLLM starts, name the interface that joins them in "
    "NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME, and the node's own address in VLLM_HOST_IP. Open "
    "the firewall between them. NCCL_IB_DISABLE=1 tells whether InfiniBand is at fault",
    env={"NCCL_DEBUG": "INFO"},
)
_WAITING = Remedy(
    "See where each worker stands with py-spy dump. With several GPUs, try NCCL_P2P_DISABLE=1 and "
    "--disable-custom-all-reduce; with several nodes, set NCCL_SOCKET_IFNAME. If loading or "
    "compiling is only slow, raise VLLM_ENGINE_READY_TIMEOUT_S",
    env={"NCCL_DEBUG": "INFO", "VLLM_LOGGING_LEVEL": "DEBUG"},
)
_STILL_WAITING = (
    *("vLLM is using nccl", "core engine proc(s) to", "No available shared memory broadcast block"),
    *("Waiting for creating a placement group", "No available block found in"),
)
_MANY_REPEATS = 5

signatures.fixed(
    "fork-after-cuda",
    "Cannot re-initialize CUDA in forked subprocess",
    "you must use the 'spawn' start method",
    title="CUDA was already in use when vLLM forked its workers",
    remedy=Remedy(
        "Have the workers spawned. A script must then create LLM under if __name__ == '__main__'",
        env={"VLLM_WORKER_MULTIPROC_METHOD": "spawn"},
    ),
)
signatures.fixed(
    "fork-after-cuda",
    *("finished its bootstrapping phase", "forgotten to use the proper idiom"),
    "An attempt has been made to start a new process",
    title="With CUDA in use the workers must be spawned, and each then reruns the script",
    remedy=Remedy(
        "Create LLM under if __name__ == '__main__', which VLLM_WORKER_MULTIPROC_METHOD=spawn needs"
    ),
)
signatures.fixed(
    "p2p-broken",
    *("peer access is not supported", "peer mapping resources exhausted"),
    *("cudaErrorPeerAccessUnsupported", "failed to peer with device"),
    title="vLLM tried direct (P2P) access between GPUs that do not offer it",
    remedy=THROUGH_THE_HOST,
)


@signatures.add("p2p-broken", "custom_all_reduce.cuh", "testing peer-to-peer", role=Role.ECHO)
def custom_all_reduce(seen: MatchContext) -> Cause | None:
    # An illegal access by any earlier kernel surfaces here too.
    if seen.has("illegal"):
        return None
    advice = "Leave the all-reduce to NCCL, or take expandable_segments out of "
    advice += "PYTORCH_CUDA_ALLOC_CONF. If NCCL then hangs, set NCCL_P2P_DISABLE=1"
    remedy = Remedy(advice, flags=THROUGH_THE_HOST.flags)
    return Cause("vLLM's own all-reduce could not use direct (P2P) access between the GPUs", remedy)


signatures.fixed(
    "nccl-network",
    *("connectFullMesh failed", "no socket interface found", "Unable to find address for"),
    *("socketStartConnect", "ZMQError: Cannot assign requested address", "socketPollConnect"),
    *("NET/IB : Got completion", "Call to ibv_", "Every node should have a unique IP"),
    *("Unable to resolve hostname to a (local) address", "Unable to find interface for"),
    *("NET/Socket : no interface found", "Failed to initialize any NET"),
    title="The workers cannot reach each other over the network",
    remedy=_INTERFACES,
)
signatures.fixed(
    "nccl-network",
    *("client socket has timed out", "client socket has failed to connect to any"),
    *("DistStoreError", "DistNetworkError", "seconds waiting for clients", "ncclSystemError"),
    *("unhandled system error", "Socket Timeout", "ncclInternalError", "remote process exited"),
    *("NCCL error: internal error", "ncclRemoteError"),
    title="The workers failed to connect to each other",
    remedy=_INTERFACES,
    role=Role.ECHO,
    follows=("shm-too-small", "p2p-broken"),
)


@signatures.add(
    "startup-hang",
    *("TimeoutError", "Timed out waiting for engine", "Timed out waiting for new engine"),
    *("Did not receive response from front-end", "Watchdog caught collective operation timeout"),
    role=Role.ECHO,
)
def timed_out(seen: MatchContext) -> Cause | None:
    # NCCL numbers its operations, and a start makes only a few.
    under_way = seen.entry.stage == "serving" or (seen.number(r"SeqNum=(\d+)") or 0) > 100
    at_a_start = seen.says("waiting for engine", "waiting for new engine", "front-end")
    if not at_a_start and (under_way or not seen.log.has("Watchdog", *_STILL_WAITING[1:])):
        return None
    return Cause("The start made no progress until its time ran out", _WAITING)


def last_words(log: RunText) -> list[Finding]:
    """A log that ends in waiting may be a hang, or may have been copied too soon."""
    last = max(log.where(*_STILL_WAITING), key=lambda seen: seen.index, default=None)
    if last is None or log.run.stage == "serving" or last.entry.stage != log.run.stage:
        return []
    if last.says(_STILL_WAITING[0]) and log.has("message queue communication", "is assigned as"):
        later = log.run.entries[last.index + 1 :]
        if any("queue" in entry.text or "assigned as" in entry.text for entry in later):
            return []
    repeated = not last.says(_STILL_WAITING[0]) and last.entry.count >= _MANY_REPEATS
    return [
        Finding(
            Severity.WARNING if repeated else Severity.INFO,
            "The log ends while vLLM waits for its workers. If nothing followed, the start hangs",
            (last.quote,),
            _WAITING,
            id="startup-hang",
        )
    ]
