"""FP8 that a GPU cannot compute with. The wording is that of Triton, torch and vLLM."""

from typing import Literal

from doctor.analysis.logs.context import MatchContext
from doctor.findings import Clue, Priority, Symptom


def _no_fp8(ctx: MatchContext) -> Clue[Literal["kv-cache", "weights"]]:
    is_cache = (ctx.setting("kv_cache_dtype") or "").startswith("fp8") or ctx.has("kv")
    return Clue(
        "kv-cache" if is_cache or ctx.within("reshape_and_cache", "attention/ops") else "weights"
    )


NO_FP8 = Symptom(
    (
        "fp8e4nv not supported",
        "fp8e4nv data type is not supported",
        "not support fp8 kv-cache",
        "Unsupported data type of kv cache",
        "kv_cache_dtype not supported",
        "kv-cache is not supported with",
        "FP8 KV cache is not supp",
        "_scaled_mm is only supported on CUDA devices",
    ),
    _no_fp8,
    Priority.DTYPE,
)
