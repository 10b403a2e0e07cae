"""On which GPUs the steps of `--deep` run."""

from contextlib import suppress

from msgspec.structs import replace

from doctor.analysis.driver import folder_added_by_vllm
from doctor.analysis.gpus import is_in_use, launch_takes_one_of, selection, visible_gpus
from doctor.analysis.kernels import obstacles_by_gpu
from doctor.analysis.stack import require_nvidia
from doctor.collect.deep.trials import Trials
from doctor.snapshot.fact import NotKnown, known
from doctor.snapshot.machine import Gpu
from doctor.snapshot.model import Snapshot
from doctor.snapshot.trials import Trial


def try_the_gpus(snapshot: Snapshot, trials: Trials, most: int | None = None) -> None:
    """Run the GPU steps on the visible GPUs that are idle, or on the first `most` of those."""
    folder = folder_added_by_vllm(snapshot)
    try:
        require_nvidia(snapshot)
        selected = selection(snapshot)
        if selected.repeated or not selected.gpus:
            raise NotKnown("no GPU is visible")
        if not trials.passed(Trial("import", "torch")):
            raise NotKnown("importing torch failed")
        if _cuda_may_select_otherwise(snapshot):
            trials.list_devices(snapshot.gpus.require(), folder)
            if trials.done[-1].failed:
                raise NotKnown(f"{trials.done[-1].name} failed")
            snapshot = replace(snapshot, trials=known(tuple(trials.done)))
        reasons = {gpu: _why_left_alone(snapshot, gpu) for gpu in visible_gpus(snapshot)}
    except NotKnown as gap:
        trials.skip(Trial("cuda"), gap.reason)
        return
    for gpu, reason in reasons.items():
        if reason:
            trials.skip(Trial("kernel", gpus=(gpu.index,)), f"GPU {gpu.index} {reason}")
    if idle := [gpu for gpu, reason in reasons.items() if not reason]:
        trials.on_gpus(snapshot.vllm.value, idle[:most], folder)


def _cuda_may_select_otherwise(snapshot: Snapshot) -> bool:
    """Whether to ask CUDA itself. It names a MIG instance, not its GPU, so that would not help."""
    gpus = snapshot.gpus.require()
    if any(gpu.mig or not gpu.uuid for gpu in gpus):
        return False
    return "CUDA_VISIBLE_DEVICES" in snapshot.env.require() or len({g.name for g in gpus}) > 1


def _why_left_alone(snapshot: Snapshot, gpu: Gpu) -> str | None:
    if is_in_use(gpu):
        return "is in use"
    if gpu.mig:
        return "is in MIG mode"
    if not gpu.uuid:
        return "has no UUID"
    # The usual check warns of it. A failed step would make that an error.
    with suppress(NotKnown):
        stopped = any(obstacle.fatal for obstacle in obstacles_by_gpu(snapshot)[gpu])
        if stopped and not launch_takes_one_of(snapshot, [gpu]):
            return "cannot run these kernels, and the launch does not take it"
    return None
