"""The GPU, the model or its quantization cannot use this dtype.

Seen as: `Bfloat16 is only supported on GPUs with compute capability of at least 8.0`
Remedy: another `--dtype` or `--kv-cache-dtype`.
Source: `vllm/platforms/cuda.py`, and vLLM's configuration classes.
"""

from collections.abc import Iterator
from contextlib import suppress

from doctor.analysis.launch.hardware import capability_if_known, weakest_gpu
from doctor.analysis.launch.model_config import whole_config
from doctor.analysis.launch.precision import (
    BFLOAT16_FROM,
    cache_dtype,
    dtype_of,
    limits_of_method,
    method_mismatch,
    method_of,
    quant_format_of,
)
from doctor.analysis.launch.release import has_trait, this_vllm
from doctor.analysis.logs.context import MatchContext
from doctor.causes.host import mixed_gpus
from doctor.causes.other import known_vllm_bug
from doctor.data.launch_traits import FP8_CACHE_NEEDS_AMPERE
from doctor.findings import Cause, Clue, Finding, Match, Priority, Severity, Tag
from doctor.remedies.actions import Remedy, SetFlag
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot
from doctor.symptoms.fp8 import NO_FP8

cause = Cause(
    "dtype-unsupported",
    __doc__,
    order=370,
    tags=Tag.DEPENDS_ON_RELEASE | Tag.STOPS_LOADING,
    priority=Priority.DTYPE,
    stage="configuration",
)

_ANOTHER_CHECKPOINT = "Use another checkpoint of the model"
_DTYPE = "--dtype"


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    with suppress(NotKnown):
        yield from _against_the_gpu(snapshot)
    dtype, support = dtype_of(snapshot), snapshot.vllm_support.value
    kind, method = whole_config(snapshot).text("model_type"), method_of(snapshot)
    allowed = limits_of_method(snapshot, method).dtypes
    if support and dtype == "float16" and kind in support.not_in_float16:
        title = f"{this_vllm(snapshot)} refuses float16 for {kind} models"
        yield Finding(
            Severity.ERROR,
            title,
            ("They are numerically unstable in it",),
            _another_dtype(snapshot),
        )
    elif (
        allowed
        and dtype not in allowed
        and not method_mismatch(quant_format_of(snapshot), method or "")
    ):
        title = f"The {method} kernels of {this_vllm(snapshot)} do not compute in {dtype}"
        yield Finding(
            Severity.ERROR, title, (f"They take {', '.join(allowed)}",), _another_dtype(snapshot)
        )
    weakest_gpu(snapshot)


@cause.rule("launch")
def check_known_bugs(snapshot: Snapshot) -> Iterator[Finding]:
    """A fact that is missing here is reported for `known-vllm-bug`, which needs the same."""
    with suppress(NotKnown):
        yield from known_vllm_bug.bug_findings(snapshot, about_dtype=True)


@cause.signature(
    "Bfloat16 is only supported on GPUs",
    "bf16' requires .target sm_80",
    "BF16 requires",
    "You can use float16 instead by explicitly",
    "bf16 is only supported on A100",
    "does not support bfloat16",
    example="ValueError: Bfloat16 is only supported on GPUs with compute capability of at least "
    "8.0.",
)
def _no_bfloat16(_: MatchContext) -> Match:
    return Match(
        "bfloat16 needs compute capability 8.0, and this GPU is older",
        Remedy("Compute in float16", [SetFlag("--dtype", "half")]),
        follows=(mixed_gpus.cause,),
    )


cause.fixed_signature(
    "does not support float16",
    example="ValueError: The model type 'gemma2' does not support float16.",
    title="This model gives wrong results in float16",
    remedy=Remedy(
        "Use bfloat16, or float32 on a GPU before compute capability 8.0",
        [SetFlag("--dtype", "bfloat16")],
    ),
)


cause.fixed_signature(
    "only support fp16 and bf16",
    "only supports fp16 and bf16",
    "only supports bfloat16",
    "only supports float16",
    example="RuntimeError: FlashAttention only support fp16 and bf16 data type",
    title="A kernel does not take this dtype",
    remedy=Remedy("Leave out --dtype and --kv-cache-dtype, or choose another attention backend"),
)


@cause.signature(
    "is not supported for quantization method",
    example="ValueError: torch.bfloat16 is not supported for quantization method awq.",
)
def _dtype_for_the_method(ctx: MatchContext) -> Match:
    method = ctx.find(r"quantization method (\w+)") or "This quantization"
    dtype = ctx.find(r"Supported dtypes: [\[{(]torch\.(\w+)")
    advice = "Use a dtype that it supports"
    if dtype == "bfloat16":
        advice += ". bfloat16 needs compute capability 8.0"
    return Match(
        f"{method} does not run with this dtype",
        Remedy(advice, [SetFlag("--dtype", dtype)] if dtype else []),
    )


@cause.symptom(
    NO_FP8, "kv-cache", example="ValueError: Unsupported data type of kv cache: fp8_e4m3"
)
def _no_fp8_cache(ctx: MatchContext, clue: Clue[str]) -> Match:
    return Match(
        "This GPU or attention backend cannot keep the KV cache in this fp8 format",
        Remedy("Use the model's own dtype, or try fp8_e5m2", [SetFlag("--kv-cache-dtype", "auto")]),
    )


def _against_the_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    gpu, capability = weakest_gpu(snapshot)
    has = f"{gpu.name} has compute capability {capability / 10}, and that needs 8.0"
    if capability >= BFLOAT16_FROM:
        return
    if cache_dtype(snapshot).startswith("fp8") and has_trait(snapshot, FP8_CACHE_NEEDS_AMPERE):
        lines = (has, "vLLM raises that in vllm/v1/attention/backends/triton_attn.py")
        remedy = Remedy(
            "Keep the cache in the model's dtype", [SetFlag("--kv-cache-dtype", "auto")]
        )
        yield Finding(Severity.ERROR, "This GPU cannot use an FP8 KV cache", lines, remedy)
    if dtype_of(snapshot) == "bfloat16":
        lines = (has, "vLLM raises that as its worker starts, in init_device")
        yield Finding(
            Severity.ERROR, "This GPU cannot compute in bfloat16", lines, _another_dtype(snapshot)
        )


def _another_dtype(snapshot: Snapshot) -> Remedy:
    support, choices = snapshot.vllm_support.value, ["bfloat16", "float16", "float32"]
    if (capability_if_known(snapshot) or BFLOAT16_FROM) < BFLOAT16_FROM:
        choices.remove("bfloat16")
    with suppress(NotKnown):
        if support and whole_config(snapshot).text("model_type") in support.not_in_float16:
            choices.remove("float16")
        allowed = limits_of_method(snapshot, method_of(snapshot)).dtypes
        choices = [name for name in choices if not allowed or name in allowed]
    if not choices:
        return Remedy(
            f"No dtype suits all of the GPU, the model and its quantization. {_ANOTHER_CHECKPOINT}"
        )
    return Remedy(f"Compute in {choices[0]}", [SetFlag(_DTYPE, choices[0])])


@cause.inference(example="RuntimeError: \"addmm_impl_cpu_\" not implemented for 'Half'")
def _no_kernel_for_it(ctx: MatchContext) -> Match | None:
    dtype = ctx.find(r"not implemented for '(Half|BFloat16)'")
    other = "bfloat16" if dtype == "Half" else "float16"
    remedy = Remedy(f"Compute in {other}", [SetFlag("--dtype", other)])
    return Match(f"A kernel of torch does not take {dtype}", remedy) if dtype else None
