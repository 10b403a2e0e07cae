"""Parts of vLLM that are not there. The wording is that of Python, and of torch's operators."""

from typing import Literal

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import checkout_of, importer_of, is_installed_vllm, is_on_windows
from doctor.findings import Clue, Priority, Role, Symptom
from doctor.symptoms.vllm_api import NO_IMPORT

_COMPILED = r"_(?:moe_|core_|vllm_fa\d_)?C\w*|cuda_utils|\w+_ops|vllm_flash_attn[\w.]*"
# Every release has these, so none of them is missing from an extension that loaded.
_IN_EVERY_RELEASE = (
    "rms_norm",
    "fused_add_rms_norm",
    "silu_and_mul",
    "gelu_new",
    "rotary_embedding",
    "reshape_and_cache",
    "reshape_and_cache_flash",
    "topk_softmax",
    "moe_align_block_size",
)


_NO_MODULE = ("No module named 'vllm.", "requires the CUDA flash attention ext")
_NO_NAME = ("partially initialized module 'vllm'", "from 'vllm'")


def _missing_extension(ctx: MatchContext) -> Clue[Literal["windows", "checkout", "wheel"]] | None:
    if ctx.says(*_NO_NAME) and not ctx.says(*_NO_MODULE):
        if not ctx.find(rf"import name '({_COMPILED})'"):
            return None
        path = ctx.find(r"\((\S*vllm(?:\.py|/__init__\.py))\)") or ""
        likely_a_checkout = not is_installed_vllm(path)
    else:
        if ctx.has("No module named") and not ctx.find(rf"named 'vllm\.(?:\w+\.)?({_COMPILED})'"):
            return None
        # With no platform, vLLM tries `_C`, which its CUDA wheel has not had since 0.24.0.
        if ctx.entry.exception is None and ctx.log.has("infer device type", "UnspecifiedPlatform"):
            return None
        path = ctx.log.find(r"(\S+\.py):\d+", "Failed to read commit hash") or ""
        likely_a_checkout = False
    if is_on_windows(ctx):
        return Clue("windows")
    paths = [path, *(frame.path for frame in reversed(ctx.log.frames))]
    checkout = next(filter(None, map(checkout_of, paths)), "")
    if checkout or (likely_a_checkout and not any(map(is_installed_vllm, paths))):
        return Clue("checkout", checkout)
    return Clue("wheel")


def _missing_operator(ctx: MatchContext) -> Clue[Literal["unloaded", "unclear", "mismatch"]] | None:
    name = ctx.find(r"'_\w*C\w*' object has no attribute '(\w+)")
    name = name or ctx.find(r"operator \w+::(\w+) does not exist")
    never_imported = ctx.says("name 'vllm_ops' is not")
    if not (name or never_imported or ctx.find(r"_C::\w+\(\) (expected at most|is missing value)")):
        return None
    name = name or "operator"
    if never_imported or name in _IN_EVERY_RELEASE or ctx.log.has("Failed to import from vllm._C"):
        return Clue("unloaded", name)
    # torch says the same of an extension that is not loaded as of one that lacks the operator.
    return Clue("unclear" if ctx.says("_OpNamespace") else "mismatch", name)


def _missing_part(ctx: MatchContext) -> Clue[Literal["by-vllm"]] | None:
    if importer_of(ctx) != "vllm" or ctx.has("partially initialized"):
        return None
    return Clue("by-vllm") if is_installed_vllm(ctx.entry.frames[-1].path) else None


MISSING_EXTENSION = Symptom((*_NO_NAME, *_NO_MODULE), _missing_extension, Priority.EXTENSION)
MISSING_OPERATOR = Symptom(
    ("'_OpNamespace' '_", "operator _C", "operator _moe_C", "_C::", "name 'vllm_ops' is not"),
    _missing_operator,
    Priority.EXTENSION,
)
MISSING_VLLM_PART = Symptom(
    NO_IMPORT,
    _missing_part,
    Priority.EXTENSION,
    Role.GENERIC,
)
