"""Whether the GPUs and this vLLM can compute with the model's dtype and quantization."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from doctor.analysis.launch.arguments import arguments
from doctor.analysis.launch.hardware import capability_if_known, weakest_gpu
from doctor.analysis.launch.model_config import whole_config
from doctor.analysis.launch.precision import (
    BFLOAT16_FROM,
    QuantFormat,
    cache_dtype,
    dtype_of,
    family_of,
    method_of,
    quant_format_of,
)
from doctor.analysis.launch.release import (
    doubt_from_plugins,
    elsewhere,
    has_trait,
    this_vllm,
)
from doctor.analysis.launch.settings import launch_flags
from doctor.data.launch_traits import FP8_CACHE_NEEDS_AMPERE, REFUSES_DESC_ACT
from doctor.data.models import METHODS
from doctor.findings import Finding, Remedy, Severity
from doctor.rules.rule import rule
from doctor.snapshot.capabilities import Quantization
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

_DTYPE, _METHOD = "--dtype", "--quantization"
_STORED_FORMATS = ("gptq", "awq", "fp8", "compressed-tensors", "bitsandbytes")
_ANOTHER_CHECKPOINT = "Use another checkpoint of the model"


@rule("dtype-unsupported")
def dtype_unsupported(snapshot: Snapshot) -> Iterator[Finding]:
    with suppress(NotKnown):
        yield from _against_the_gpu(snapshot)
    dtype, support = dtype_of(snapshot), snapshot.vllm_support.value
    kind, method = whole_config(snapshot).text("model_type"), method_of(snapshot)
    allowed = _limits(snapshot, method).dtypes
    if support and dtype == "float16" and kind in support.not_in_float16:
        title = f"{this_vllm(snapshot)} refuses float16 for {kind} models"
        yield Finding(
            Severity.ERROR,
            title,
            ("They are numerically unstable in it",),
            _another_dtype(snapshot),
        )
    elif (
        allowed and dtype not in allowed and not _mismatch(quant_format_of(snapshot), method or "")
    ):
        title = f"The {method} kernels of {this_vllm(snapshot)} do not compute in {dtype}"
        yield Finding(
            Severity.ERROR, title, (f"They take {', '.join(allowed)}",), _another_dtype(snapshot)
        )
    weakest_gpu(snapshot)


@rule("quant-unsupported")
def quant_unsupported(snapshot: Snapshot) -> Iterator[Finding]:
    packing, method = quant_format_of(snapshot), method_of(snapshot)
    asked = launch_flags(snapshot).text(_METHOD)
    if not method:
        return
    if asked and (why := _mismatch(packing, asked)):
        yield Finding(
            Severity.ERROR,
            f"{_METHOD} {asked} does not suit this checkpoint",
            (why,),
            _unasked(snapshot),
        )
        return
    if packing and _orders_activations(packing) and has_trait(snapshot, REFUSES_DESC_ACT):
        yield Finding(
            Severity.ERROR,
            f"{this_vllm(snapshot)} refuses GPTQ checkpoints with desc_act",
            ("It raises that in quantization/utils/gptq_utils.py",),
            Remedy(f"{_ANOTHER_CHECKPOINT}, or an older vLLM"),
        )
    support = snapshot.vllm_support.require()
    if not support.quantizations:
        raise NotKnown("this vLLM's list of quantizations could not be read")
    if method not in support.quantizations:
        # With choices in the parser, the value has been judged as a flag's.
        if not any(a.name == _METHOD and a.flag and a.flag.choices for a in arguments(snapshot)):
            yield from _not_built_in(snapshot, method, packing)
        return
    gpu, capability = weakest_gpu(snapshot)
    scheme = support.schemes.get(packing.scheme, Quantization()) if packing else Quantization()
    own = _limits(snapshot, method).least_capability or 0
    if capability < (floor := max(own, scheme.least_capability or 0)):
        lines = [f"{gpu.name} has {capability / 10}"]
        lines += ["vLLM raises that in CompressedTensorsConfig._check_scheme_supported"] * (
            capability >= own
        )
        others = METHODS.get(packing.family, ()) if packing and asked else ()
        runs = any(
            0 < (_limits(snapshot, name).least_capability or 0) <= capability for name in others
        )
        remedy = (
            _unasked(snapshot)
            if runs or not packing
            else Remedy(f"{_ANOTHER_CHECKPOINT}, such as GPTQ, or a newer GPU")
        )
        title = (
            f"The {method} kernels of {this_vllm(snapshot)} need compute capability {floor / 10}"
        )
        yield Finding(Severity.ERROR, title, tuple(lines), remedy)


def _limits(snapshot: Snapshot, method: str | None) -> Quantization:
    support = snapshot.vllm_support.value
    return (support.quantizations if support else {}).get(method or "", Quantization())


def _against_the_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    gpu, capability = weakest_gpu(snapshot)
    has = f"{gpu.name} has compute capability {capability / 10}, and that needs 8.0"
    if capability >= BFLOAT16_FROM:
        return
    if cache_dtype(snapshot).startswith("fp8") and has_trait(snapshot, FP8_CACHE_NEEDS_AMPERE):
        lines = (has, "vLLM raises that in vllm/v1/attention/backends/triton_attn.py")
        remedy = Remedy("Keep the cache in the model's dtype", flags=("--kv-cache-dtype", "auto"))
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
        allowed = _limits(snapshot, method_of(snapshot)).dtypes
        choices = [name for name in choices if not allowed or name in allowed]
    if not choices:
        return Remedy(
            f"No dtype suits all of the GPU, the model and its quantization. {_ANOTHER_CHECKPOINT}"
        )
    return Remedy(f"Compute in {choices[0]}", flags=(_DTYPE, choices[0]))


def _mismatch(packing: QuantFormat | None, asked: str) -> str | None:
    """Source: `_verify_quantization` and `get_quant_config` in vLLM."""
    family = family_of(asked)
    if packing is None:
        needs_one = family in ("gptq", "awq") or asked == "moe_wna16"
        return (
            "It is not quantized, and that method only reads quantized weights"
            if needs_one
            else None
        )
    if packing.family != family and packing.family in _STORED_FORMATS and family in _STORED_FORMATS:
        return f"Its configuration says {packing.family}"
    return None


def _unasked(snapshot: Snapshot) -> Remedy:
    remove = launch_flags(snapshot).spellings(_METHOD)
    return Remedy("Leave it out: vLLM takes the method from the checkpoint", remove=remove)


def _orders_activations(packing: QuantFormat) -> bool:
    return (
        packing.family == "gptq"
        and packing.settings.values.get("desc_act") is True
        and packing.group > 0
    )


def _not_built_in(
    snapshot: Snapshot, method: str, packing: QuantFormat | None
) -> Iterator[Finding]:
    asked, doubt = launch_flags(snapshot).text(_METHOD), doubt_from_plugins(snapshot)
    if asked and packing and family_of(asked) != packing.family:
        # vLLM maps some such names, as `marlin`, to the checkpoint's own method.
        doubt = doubt or "vLLM may take it for another name of the checkpoint's method"
    other = elsewhere(snapshot, "quantizations", method)
    support = snapshot.vllm_support.require()
    lines = (
        other[0] if other else f"It has {', '.join(support.quantizations)}",
        *filter(None, [doubt]),
    )
    remedy = Remedy(_ANOTHER_CHECKPOINT + (f", or vllm{other[1]}" if other else ""))
    title = f"{this_vllm(snapshot)} has no quantization method {method[:80]}"
    yield Finding(
        Severity.error_if(not doubt), title, lines, _unasked(snapshot) if asked else remedy
    )
