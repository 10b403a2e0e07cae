"""Number formats that the GPU or this vLLM cannot run.

The wording is that of vLLM's configuration and quantization layers, Triton and transformers.
"""

from __future__ import annotations

from doctor.analysis.logs.context import MatchContext
from doctor.findings import Remedy
from doctor.rules.logs.signature import Cause, Role, Signatures

signatures = Signatures()

_OTHER_CHECKPOINT = "Use another quantization of the model (AWQ, GPTQ, FP8) or an unquantized one"

signatures.fixed(
    "dtype-unsupported",
    *("Bfloat16 is only supported on GPUs", "bf16' requires .target sm_80", "BF16 requires"),
    *("You can use float16 instead by explicitly", "bf16 is only supported on A100"),
    "does not support bfloat16",
    title="bfloat16 needs compute capability 8.0, and this GPU is older",
    remedy=Remedy("Compute in float16", flags=("--dtype", "half")),
    follows=("mixed-gpus",),
)
signatures.fixed(
    "dtype-unsupported",
    "does not support float16",
    title="This model gives wrong results in float16",
    remedy=Remedy(
        "Use bfloat16, or float32 on a GPU before compute capability 8.0",
        flags=("--dtype", "bfloat16"),
    ),
)
signatures.fixed(
    "dtype-unsupported",
    *("only support fp16 and bf16", "only supports fp16 and bf16", "only supports bfloat16"),
    "only supports float16",
    title="A kernel does not take this dtype",
    remedy=Remedy("Leave out --dtype and --kv-cache-dtype, or choose another attention backend"),
)


@signatures.add("dtype-unsupported", "is not supported for quantization method")
def dtype_for_the_method(seen: MatchContext) -> Cause:
    method = seen.find(r"quantization method (\w+)") or "This quantization"
    dtype = seen.find(r"Supported dtypes: [\[{(]torch\.(\w+)")
    advice = "Use a dtype that it supports"
    advice += ". bfloat16 needs compute capability 8.0" * (dtype == "bfloat16")
    return Cause(
        f"{method} does not run with this dtype",
        Remedy(advice, flags=("--dtype", dtype) if dtype else ()),
    )


@signatures.add(
    "quant-unsupported",
    *("fp8e4nv not supported", "fp8e4nv data type is not supported", "not support fp8 kv-cache"),
    *("Unsupported data type of kv cache", "kv_cache_dtype not supported"),
    *("kv-cache is not supported with", "FP8 KV cache is not supp"),
    "_scaled_mm is only supported on CUDA devices",
)
def no_fp8(seen: MatchContext) -> Cause:
    is_cache = (seen.setting("kv_cache_dtype") or "").startswith("fp8") or seen.has("kv")
    if is_cache or seen.within("reshape_and_cache", "attention/ops"):
        return Cause(
            "This GPU or attention backend cannot keep the KV cache in this fp8 format",
            Remedy(
                "Use the model's own dtype, or try fp8_e5m2", flags=("--kv-cache-dtype", "auto")
            ),
            id="dtype-unsupported",
        )
    advice = "Leave out --kv-cache-dtype fp8 if it is set. Otherwise use an AWQ, GPTQ or "
    advice += "unquantized checkpoint, or a newer vLLM"
    title = "These fp8 kernels need compute capability 8.9, and this GPU is older"
    return Cause(title, Remedy(advice))


@signatures.add(
    "quant-unsupported",
    "is not supported for the current GPU",
    "Quantization scheme is not supported for",
)
def gpu_is_too_old(seen: MatchContext) -> Cause:
    method = seen.find(r"quantization method (\S+) is") or "This quantization"
    least, present = (seen.number(rf"{word} capability: (\d+)") for word in (r"Min\w*", "Current"))
    numbers = least and present
    detail = f"{least / 10} and the GPU has {present / 10}" if least and present else ""
    return Cause(
        f"{method} needs compute capability {detail}" if numbers else f"{method} needs a newer GPU",
        Remedy(f"{_OTHER_CHECKPOINT}. Newer vLLM releases run more formats on older GPUs"),
    )


@signatures.add(
    "quant-unsupported",
    *("GGUF model with architecture", "Unknown gguf model_type", "valid GGMLQuantizationType"),
    "Failed to map GGUF parameters",
)
def gguf(_: MatchContext) -> Cause:
    return Cause(
        "This vLLM and its transformers cannot read GGUF files of this model",
        Remedy("Use a safetensors checkpoint (AWQ, GPTQ or FP8), or a newer vLLM and transformers"),
    )


@signatures.add(
    "quant-unsupported",
    *("Unknown quantization method", "quant_method is not None", "not support BitsAndBytes"),
    *("Prequant BitsAndBytes models with", "quantization is currently not supported"),
    *("No compressed-tensors compatible scheme", "Failed to find a kernel that can implement"),
    *("Marlin does not support", "Int8 not supported on SM", "GGUF quantization hasn't supported"),
    *("kernel for CUDA device capability", "MoE backend supports the deployment"),
    *("does not support NVFP4", "Unsupported quantization config", "No compiled nvfp4"),
    *("weight quantization is supported", "Unsupported FusedMoe scheme"),
    *("Unknown quantization type", "For Fused MoE layers, only"),
    *("ModelOpt currently only supports", "is deprecated and will be removed in future versions"),
    "is not supported for fused Marlin MoE",
)
def no_such_method(seen: MatchContext) -> Cause | None:
    if seen.says("is deprecated") and not (seen.entry.exception and seen.says("quantization")):
        return None
    method = seen.find(r"quantization (?:method|type)[:,] (?:got )?([\w-]+)")
    method = method or seen.setting("quantization")
    layers = " for mixture-of-experts layers" * seen.within("fused_moe", innermost=2)
    named = f" ({method})" if method else ""
    return Cause(
        f"{seen.this_vllm} has no kernels{layers} for this quantization{named}",
        Remedy(f"{_OTHER_CHECKPOINT}, or a newer vLLM"),
    )


signatures.fixed(
    "quant-unsupported",
    *("does not match the quantization method specified", "Cannot find the config file for"),
    title="--quantization names another method than the checkpoint was made with",
    remedy=Remedy("Leave out --quantization: vLLM reads it from a quantized checkpoint"),
)


@signatures.add("quant-unsupported", "validation error for", "validation errors for")
def newer_checkpoint(seen: MatchContext) -> Cause | None:
    """vLLM's pydantic reports the fields of the checkpoint's `quantization_config` as its own."""
    fields = ("scale_dtype", "zp_dtype", "block_structure", "actorder", "for Quantization")
    if not (seen.has(*fields) and seen.has("Input should be", "Extra inputs")):
        return None
    return Cause(
        "The checkpoint was written by a newer compressed-tensors than this vLLM has",
        Remedy(f"{_OTHER_CHECKPOINT}, or a newer vLLM"),
    )


@signatures.add("quant-unsupported", "KeyError: '", "no module or parameter named", role=Role.BROAD)
def quantized_where_none_is_expected(seen: MatchContext) -> Cause | None:
    parts = r"qweight|qzeros|g_idx|weight_scale\w*|weight_packed|input_scale|absmax|quant_map"
    if not (tensor := seen.find(rf"'([\w.]+[._](?:{parts}))'")):
        return None
    return Cause(
        f"{seen.this_vllm} has no place for the checkpoint's quantized tensor {tensor}",
        Remedy(f"{_OTHER_CHECKPOINT}, or a newer vLLM"),
    )
