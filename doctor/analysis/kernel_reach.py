"""Which kinds of model need the kernels that cannot run, and whether the launch's model is one."""

from collections.abc import Sequence

from doctor.analysis.kernel_fit import Obstacle, purpose_of
from doctor.analysis.launch.precision import method_of, quant_format_of
from doctor.analysis.launch.release import launch_facts
from doctor.analysis.launch.settings import launch_flags
from doctor.analysis.launch.shape import shape_of
from doctor.analysis.link_faults import short_path
from doctor.data.kernels import MOE_KERNELS
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Gpu
from doctor.snapshot.model import Snapshot

_HOPPER = 9
# Sources: `get_flash_attn_version` and `vllm/platforms/cuda.py`, in 0.8.5.post1 and 0.35.0.
_FALLING_BACK = {
    _HOPPER: "models with ALiBi, such as BLOOM and MPT",
    10: "models with ALiBi or unusual head sizes, and some vision encoders",
}
_VERDICTS = {
    True: "This model is hit",
    False: "This model is not hit: it needs none of these kernels",
    None: "Whether this model is hit is not known: that depends on the kernels that vLLM picks",
}


def models_hit(gpu: Gpu, obstacles: Sequence[Obstacle]) -> list[str]:
    """A line for each file's kernels."""
    return [f"It hits {_models(gpu, each)} ({_kernels(each)})" for each in obstacles if each.file]


def reach(snapshot: Snapshot, gpu: Gpu, obstacles: Sequence[Obstacle]) -> list[str]:
    """A line on the launch's model, if that is in question, and then `models_hit`."""
    lines = models_hit(gpu, obstacles)
    if snapshot.serving is None or any(obstacle.fatal for obstacle in obstacles):
        return lines
    try:
        hits = {_is_hit(snapshot, gpu, obstacle) for obstacle in obstacles}
    except NotKnown as gap:
        return [f"Whether this model is hit is not known, because {gap.reason}", *lines]
    return [_VERDICTS[True if True in hits else None if None in hits else False], *lines]


def is_marlin(obstacle: Obstacle) -> bool:
    """The kernels that vLLM's CMakeLists.txt builds as `8.0+PTX`."""
    in_vllm = obstacle.file is not None and obstacle.file.package == "vllm"
    archs = {ptx.arch for kernels in obstacle.sets for ptx in kernels.ptx}
    return in_vllm and not obstacle.general and "80" in archs


def needs_marlin(snapshot: Snapshot, gpu: Gpu) -> bool:
    """Whether the launch's quantization is sure to run on Marlin. On Hopper, Machete comes first
    for dense layers. Source: `_POSSIBLE_KERNELS` in vLLM. Raises `NotKnown`.
    """
    quant, flags = quant_format_of(snapshot), launch_flags(snapshot)
    chosen = any(name in flags for name in ("--moe-backend", "--linear-backend"))
    if not quant or chosen or method_of(snapshot) == "moe_wna16":
        return False
    in_groups = quant.family in ("gptq", "awq") or quant.scheme == "wNa16"
    return in_groups and (gpu.capability != (_HOPPER, 0) or bool(shape_of(snapshot).experts))


def _kernels(obstacle: Obstacle) -> str:
    assert obstacle.file
    purpose, path = purpose_of(obstacle.file), short_path(obstacle.file.path)
    name = "Marlin" if is_marlin(obstacle) else purpose.words if purpose.is_attention else ""
    return f"{name}, in {path}" if name else path


def _models(gpu: Gpu, obstacle: Obstacle) -> str:
    assert obstacle.file
    assert gpu.capability
    purpose = purpose_of(obstacle.file)
    if obstacle.fatal:
        return "every model" + (", by its default attention" if purpose.is_attention else "")
    if is_marlin(obstacle):
        experts = "mixture-of-experts " if purpose is MOE_KERNELS else ""
        return f"GPTQ, AWQ and some other quantized {experts}models"
    if purpose is MOE_KERNELS:
        return f"{'' if obstacle.general else 'some '}mixture-of-experts models"
    if purpose.is_attention:
        return (_is_flash_attention_2(obstacle) and _FALLING_BACK.get(gpu.capability[0])) or (
            "models that are run with this attention"
        )
    return (
        f"models that use {'' if obstacle.general else 'these kernels of '}{obstacle.file.package}"
    )


def _is_flash_attention_2(obstacle: Obstacle) -> bool:
    return obstacle.file is not None and obstacle.file.module == "_vllm_fa2_C"


def _is_hit(snapshot: Snapshot, gpu: Gpu, obstacle: Obstacle) -> bool | None:
    """None where that cannot be told."""
    assert obstacle.file
    assert gpu.capability
    is_moe, shape = purpose_of(obstacle.file) is MOE_KERNELS, shape_of(snapshot)
    if is_moe and shape.familiar and not shape.experts:
        return False
    if is_marlin(obstacle):
        return (needs_marlin(snapshot, gpu) or None) if method_of(snapshot) else False
    if is_moe:
        return bool(obstacle.general and shape.experts) or None
    if _is_flash_attention_2(obstacle) and gpu.capability[0] == _HOPPER and shape.familiar:
        # None of the familiar models has ALiBi, so only the user can ask for the older version.
        words = " ".join((*snapshot.env.require(), *launch_facts(snapshot).command.words)).lower()
        return None if "flash_attn_version" in words.replace("-", "_") else False
    return None
