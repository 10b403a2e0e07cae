"""The engine and the batch limits that a launch gets, under its release's own defaults.

Source: `get_batch_defaults`, `_is_v1_supported_oracle` and `_set_default_args_v0` in
`vllm/engine/arg_utils.py`.
"""

from contextlib import suppress
from typing import NamedTuple

from doctor.analysis.cache import per_snapshot
from doctor.analysis.launch.hardware import capability_if_known, launch_gpus
from doctor.analysis.launch.model_config import whole_config
from doctor.analysis.launch.precision import cache_dtype, dtype_of
from doctor.analysis.launch.release import has_trait, version_of
from doctor.analysis.launch.settings import BATCH, SEQUENCES, launch_flags
from doctor.analysis.launch.shape import shape_of
from doctor.analysis.packages import satisfies
from doctor.analysis.sizes import GIB
from doctor.data.launch_traits import HAS_V0, PREFERS_V1, WIDE_BATCHES
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

_V0_CHUNKS_ABOVE = 32_768
# These came to tell an A100 from the other large GPUs (vllm-project/vllm#17885).
_SPARES_THE_A100 = ">=0.9"


class Limits(NamedTuple):
    """The most tokens and sequences in one batch, and whether prefill is chunked."""

    tokens: int
    sequences: int
    chunked: bool


@per_snapshot
def runs_v0(snapshot: Snapshot) -> bool:
    """Whether the launch gets vLLM's old V0 engine."""
    if not has_trait(snapshot, HAS_V0):
        return False
    if chosen := snapshot.env.require().get("VLLM_USE_V1"):
        return chosen == "0"
    capability = capability_if_known(snapshot) or 90
    return (
        not has_trait(snapshot, PREFERS_V1)
        or capability < 80
        or (cache_dtype(snapshot).startswith("fp8") and capability != 90)
        or dtype_of(snapshot) == "float32"
    )


def limits_of(snapshot: Snapshot, length: int) -> Limits:
    """The launch's batch limits, as given or by default, for this context length."""
    flags = launch_flags(snapshot)
    chunked = flags.switch("--enable-chunked-prefill")
    if not runs_v0(snapshot):
        chunked = chunked is not False or bool(has_trait(snapshot, PREFERS_V1))
        tokens, sequences = _defaults_of_v1(snapshot)
    else:
        tokens, sequences, shape = 2048, 256, shape_of(snapshot)
        special = (
            shape.latent or shape.sliding_layers or "vision_config" in whole_config(snapshot).values
        )
        chunked = length > _V0_CHUNKS_ABOVE and not special if chunked is None else chunked
    tokens = flags.count(BATCH) or (tokens if chunked else max(tokens, length))
    return Limits(tokens, flags.count(SEQUENCES) or sequences, chunked)


def _defaults_of_v1(snapshot: Snapshot) -> tuple[int, int]:
    limits = 2048, 256
    with suppress(NotKnown):
        gpu = launch_gpus(snapshot)[0]
        spared = "a100" in gpu.name.lower() and satisfies(
            version_of(snapshot) or "1", _SPARES_THE_A100
        )
        if (gpu.memory_total or 0) >= 160 * GIB and has_trait(snapshot, WIDE_BATCHES):
            limits = 16384, 1024
        elif (gpu.memory_total or 0) >= 70 * GIB and not spared:
            limits = 8192, 1024
    factor = 2 if launch_flags(snapshot).text("--performance-mode") == "throughput" else 1
    return limits[0] * factor, limits[1] * factor
