"""This vLLM has no kernels for the checkpoint's quantization on this GPU.

Seen as: `is not supported for the current GPU`, `Unknown quantization method`
Remedy: another checkpoint of the model, or a newer vLLM.
Source: `vllm/model_executor/layers/quantization`.
"""

import re
from collections.abc import Iterator

from doctor.analysis.launch.arguments import arguments
from doctor.analysis.launch.hardware import weakest_gpu
from doctor.analysis.launch.precision import (
    QuantFormat,
    family_of,
    limits_of_method,
    method_mismatch,
    method_of,
    quant_format_of,
)
from doctor.analysis.launch.release import has_trait, other_releases, plugin_caveat, this_vllm
from doctor.analysis.launch.settings import launch_flags
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.options import options_named, options_refused, states_a_limit
from doctor.analysis.logs.refusals import refusal_of
from doctor.data.launch_traits import REFUSES_DESC_ACT
from doctor.data.models import METHODS
from doctor.findings import Cause, Clue, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy
from doctor.remedies.flags import remove_flag
from doctor.remedies.refusals import or_a_later_release
from doctor.snapshot.capabilities import Quantization
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot
from doctor.symptoms.fp8 import NO_FP8

cause = Cause(
    "quant-unsupported",
    __doc__,
    order=360,
    tags=Tag.DEPENDS_ON_RELEASE | Tag.STOPS_LOADING,
    priority=Priority.QUANTIZATION,
)

_ANOTHER_CHECKPOINT = "Use another checkpoint of the model"
_METHOD = "--quantization"
_OTHER_CHECKPOINT = "Use another quantization of the model (AWQ, GPTQ, FP8) or an unquantized one"
_OF_THE_WEIGHTS = {"--quantization", "--quantization-config", "--dtype"}
_QUANTIZED = re.compile(
    r"(?i)quantiz|machete|marlin|gptq|awq|bitsandbytes|scaled_mm|(?<![a-z])(?:nv|mx)?fp[48]"
)


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    quant, method = quant_format_of(snapshot), method_of(snapshot)
    asked = launch_flags(snapshot).text(_METHOD)
    if not method:
        return
    if asked and (why := method_mismatch(quant, asked)):
        yield Finding(
            Severity.ERROR,
            f"{_METHOD} {asked} does not suit this checkpoint",
            (why,),
            _leave_method_out(snapshot),
        )
        return
    if quant and _orders_activations(quant) and has_trait(snapshot, REFUSES_DESC_ACT):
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
            yield from _not_built_in(snapshot, method, quant)
        return
    gpu, capability = weakest_gpu(snapshot)
    scheme = support.schemes.get(quant.scheme, Quantization()) if quant else Quantization()
    own = limits_of_method(snapshot, method).least_capability or 0
    if capability < (floor := max(own, scheme.least_capability or 0)):
        lines = [f"{gpu.name} has {capability / 10}"]
        if capability >= own:
            lines.append("vLLM raises that in CompressedTensorsConfig._check_scheme_supported")
        others = METHODS.get(quant.family, ()) if quant and asked else ()
        runs = any(
            0 < (limits_of_method(snapshot, name).least_capability or 0) <= capability
            for name in others
        )
        remedy = (
            _leave_method_out(snapshot)
            if runs or not quant
            else Remedy(f"{_ANOTHER_CHECKPOINT}, such as GPTQ, or a newer GPU")
        )
        title = (
            f"The {method} kernels of {this_vllm(snapshot)} need compute capability {floor / 10}"
        )
        yield Finding(Severity.ERROR, title, tuple(lines), remedy)


@cause.symptom(
    NO_FP8, "weights", example="ValueError: type fp8e4nv not supported in this architecture."
)
def _no_fp8(ctx: MatchContext, clue: Clue[str]) -> Match:
    advice = "Leave out --kv-cache-dtype fp8 if it is set. Otherwise use an AWQ, GPTQ or "
    advice += "unquantized checkpoint, or a newer vLLM"
    return Match(
        "These fp8 kernels need compute capability 8.9, and this GPU is older", Remedy(advice)
    )


@cause.signature(
    "is not supported for the current GPU",
    "Quantization scheme is not supported for",
    example="ValueError: The quantization method awq is not supported for the current GPU.",
)
def _gpu_is_too_old(ctx: MatchContext) -> Match:
    method = ctx.find(r"quantization method (\S+) is") or "This quantization"
    least, present = (ctx.number(rf"{word} capability: (\d+)") for word in (r"Min\w*", "Current"))
    numbers = least and present
    detail = f"{least / 10} and the GPU has {present / 10}" if least and present else ""
    return Match(
        f"{method} needs compute capability {detail}" if numbers else f"{method} needs a newer GPU",
        Remedy(f"{_OTHER_CHECKPOINT}. Newer vLLM releases run more formats on older GPUs"),
    )


@cause.signature(
    "GGUF model with architecture",
    "valid GGMLQuantizationType",
    "Failed to map GGUF parameters",
    example="ValueError: GGUF model with architecture zebra is not supported yet.",
)
def _gguf(_: MatchContext) -> Match:
    return Match(
        "This vLLM and its transformers cannot read GGUF files of this model",
        Remedy("Use a safetensors checkpoint (AWQ, GPTQ or FP8), or a newer vLLM and transformers"),
    )


@cause.signature(
    "Unknown quantization method",
    "quant_method is not None",
    "quantization is currently not supported",
    "Failed to find a kernel that can implement",
    "Int8 not supported on SM",
    "kernel for CUDA device capability",
    "MoE backend supports the deployment",
    "Marlin does not support",
    "Unsupported quantization config",
    "No compiled nvfp4",
    "Unknown quantization type",
    "is deprecated and will be removed in future versions",
    "is not supported for fused Marlin MoE",
    example="ValueError: Unknown quantization method: exl3.",
)
def _no_such_method(ctx: MatchContext) -> Match | None:
    # It is the flag's value then, and not the checkpoint's.
    if ctx.says("Unknown quantization method") and {"--quantization", "-q"} & {*ctx.run.arguments}:
        return None
    if ctx.says("is deprecated") and not (ctx.entry.exception and ctx.says("quantization")):
        return None
    return _no_kernels(ctx)


@cause.inference(
    example="NotImplementedError: No compressed-tensors compatible scheme was found.",
    role=Role.GENERIC,
)
def _refused(ctx: MatchContext) -> Match | None:
    if not (refusal := refusal_of(ctx)):
        return None
    site = refusal.site
    by_place = re.search("quantiz|bitsandbytes|gguf", site.module)
    by_words = "loader" in site.module and ctx.has("BitsAndBytes", "GGUF")
    is_a_limit = site.exception != "AssertionError" or site.subject or ctx.has("support")
    is_missing = site.exception in ("ImportError", "FileNotFoundError")
    # With another flag changed, these kernels may well do.
    if is_missing or options_refused(ctx, refusal).keys() - _OF_THE_WEIGHTS:
        return None
    return _no_kernels(ctx) if (by_place or by_words) and is_a_limit else None


@cause.signature(
    ".gguf' is not a valid JSON file",
    example="OSError: It looks like the config file at '/m/a.gguf' is not a valid JSON file.",
)
def _gguf_as_json(ctx: MatchContext) -> Match:
    return Match(
        f"{ctx.this_vllm} took a GGUF file for a config.json, so it does not read GGUF here",
        Remedy(f"{_OTHER_CHECKPOINT} as safetensors, or a vLLM that reads GGUF"),
    )


@cause.inference(example="NotImplementedError: machete_mm(..) is not implemented for a_type=Half")
def _refused_by_a_kernel(ctx: MatchContext) -> Match | None:
    """Kernels are written in C++ or belong to other packages, so the index lacks their words."""
    text = ctx.entry.text[:300]
    is_limit = _QUANTIZED.search(text) and states_a_limit(text) and not refusal_of(ctx)
    kernels = ("vllm/_custom_ops.py", "torch/_ops.py")
    paths = [frame.path for frame in ctx.entry.frames if not frame.path.endswith(kernels)]
    # A kernel checks its sizes with TORCH_CHECK, which Python raises as one of these.
    is_checked = ctx.entry.exception in ("RuntimeError", "ValueError")
    in_a_kernel = paths and "/layers/quantization/" in paths[-1] and ctx.within("ops.", innermost=3)
    by_place = is_checked and in_a_kernel
    return _no_kernels(ctx) if by_place or (is_limit and not options_named(text)) else None


def _no_kernels(ctx: MatchContext) -> Match:
    method = ctx.find(r"quantization (?:method|type)[:,] (?:got )?([\w-]+)")
    method = method or ctx.setting("quantization")
    layers = " for mixture-of-experts layers" if ctx.within("fused_moe", innermost=2) else ""
    named = f" ({method})" if method else ""
    refusal = refusal_of(ctx)
    return Match(
        f"{ctx.this_vllm} has no kernels{layers} for this quantization{named}",
        or_a_later_release(
            ctx, refusal, _OTHER_CHECKPOINT + ("" if refusal else ", or a newer vLLM")
        ),
        refusal.evidence if refusal else (),
    )


cause.fixed_signature(
    "does not match the quantization method specified",
    "Cannot find the config file for",
    example="ValueError: Cannot find the config file for awq",
    title="--quantization names another method than the checkpoint was made with",
    remedy=Remedy("Leave out --quantization: vLLM reads it from a quantized checkpoint"),
)


@cause.signature(
    "validation error for",
    "validation errors for",
    example="ValidationError: 1 validation error for VllmConfig\nzp_dtype Extra inputs",
)
def _newer_checkpoint(ctx: MatchContext) -> Match | None:
    """vLLM's pydantic reports the fields of the checkpoint's `quantization_config` as its own."""
    fields = ("scale_dtype", "zp_dtype", "block_structure", "actorder", "for Quantization")
    if not (ctx.has(*fields) and ctx.has("Input should be", "Extra inputs")):
        return None
    return Match(
        "The checkpoint was written by a newer compressed-tensors than this vLLM has",
        Remedy(f"{_OTHER_CHECKPOINT}, or a newer vLLM"),
    )


def _leave_method_out(snapshot: Snapshot) -> Remedy:
    return remove_flag(snapshot, _METHOD, "Leave it out: vLLM takes the method from the checkpoint")


def _not_built_in(snapshot: Snapshot, method: str, quant: QuantFormat | None) -> Iterator[Finding]:
    asked, doubt = launch_flags(snapshot).text(_METHOD), plugin_caveat(snapshot)
    if asked and quant and family_of(asked) != quant.family:
        # vLLM maps some such names, as `marlin`, to the checkpoint's own method.
        doubt = doubt or "vLLM may take it for another name of the checkpoint's method"
    other = other_releases(snapshot, "quantizations", method)
    support = snapshot.vllm_support.require()
    lines = (
        other.sentence if other else f"It has {', '.join(support.quantizations)}",
        *filter(None, [doubt]),
    )
    remedy = Remedy(_ANOTHER_CHECKPOINT + (f", or vllm{other.specifier}" if other else ""))
    title = f"{this_vllm(snapshot)} has no quantization method {method[:80]}"
    yield Finding(
        Severity.error_if(not doubt), title, lines, _leave_method_out(snapshot) if asked else remedy
    )


def _orders_activations(quant: QuantFormat) -> bool:
    return (
        quant.family == "gptq" and quant.settings.values.get("desc_act") is True and quant.group > 0
    )
