"""The ways out where the driver is too old for the installed build."""

from doctor.remedies.actions import Action, Fix, InstallVllm, Remedy, UpdateDriver
from doctor.remedies.releases import is_another_release, keeping_this_release, offer
from doctor.snapshot.model import Snapshot

_COMPAT = "NVIDIA's forward-compatibility libcuda, which needs no root"


def fit_the_driver(snapshot: Snapshot, lead: str, *, may_go_back: bool) -> Remedy:
    """`lead` starts the sentence. With `may_go_back`, another release of vLLM comes first."""
    branch, compat = keeping_this_release(snapshot)
    best = offer(snapshot, InstallVllm()).release if may_go_back else None
    actions: list[Action]
    if may_go_back and is_another_release(best, snapshot):
        other = "run fix --cuda-compat, or " if compat else ""
        words = "install another vLLM"
        actions = [InstallVllm(), UpdateDriver(branch, lead=f". To keep this release, {other}")]
    elif compat:
        words = f"add {_COMPAT}"
        actions = [Fix(("--cuda-compat",)), UpdateDriver(branch, alternative=True)]
    else:
        # With no release to name, its words say that there is none.
        none_runs = may_go_back and best is None
        return Remedy(lead, [UpdateDriver(branch), *([InstallVllm()] if none_runs else [])])
    return Remedy(f"{lead} {words}" if lead else words[0].upper() + words[1:], actions)
