"""A cached kernel or graph does not fit this launch, or is damaged.

Every error in a compiled model has frames in the cache. Only one that arises in reading or
calling the cached file is taken for this.

Seen as: `too many values to unpack` or `not enough values to unpack`, in a file of
`torch_compile_cache`
Remedy: move the cache aside, or set `VLLM_DISABLE_COMPILE_CACHE=1`.
Source: `vllm/compilation/compiler_interface.py`.
"""

import re

from doctor.analysis.logs.context import MatchContext
from doctor.findings import Cause, Match
from doctor.remedies.actions import Remedy, SetEnv

cause = Cause("stale-compile-cache", __doc__, order=530)

_BY_ITS_OWN_WORD = (
    "Inductor cache lookup failed",
    "corrupted compilation artifact",
    "vLLM failed to compile the model",
    "Bytes object is corrupted",
    "failed to get the hash of the compiled graph",
)
_COMPILED = (
    r"""([^\s'"(]{0,400}?/(?:torch_compile_cache|torchinductor_[\w-]+|\.triton/cache"""
    r"|\.cache/(?:flashinfer|torch_extensions)|\.deep_gemm))/"
)
_GARBLED = ("JSONDecodeError", "UnpicklingError", "EOFError", "Stale file handle")
_LEFT_OVER = ("undefined symbol", "cannot open shared object", "[Errno 2]", "GLIBC_2")
_LOADED = ("Directly load the compiled", "Directly load AOT", "compilation/caching.py")
_READERS = (
    "compilation/compiler_interface.py",
    "_inductor/codecache.py",
    "triton/runtime/cache.py",
    "_inductor/standalone_compile.py",
    "compilation/caching.py",
    "_inductor/remote_cache.py",
    "triton/compiler/compiler.py",
    "autotune_cache.py",
    "torch/compiler/_cache.py",
)


@cause.signature(
    *_GARBLED,
    *_LEFT_OVER,
    "values to unpack",
    "Expected tensors only",
    "file too short",
    *_BY_ITS_OWN_WORD,
    example="RuntimeError: Bytes object is corrupted, checksum does not match.",
)
def _stale(ctx: MatchContext) -> Match | None:
    frames = ctx.entry.frames
    # Any error in a compiled model has frames in the cache, so only the innermost tells.
    inside = re.match(_COMPILED, frames[-1].path) if frames else None
    named = ctx.find(rf"(?:Error: |directory: '|required by ){_COMPILED}")
    in_reading = ctx.within(*_READERS, innermost=6) or ctx.log.has("BackendCompilerFailed")
    was_loaded = ctx.within(*_LOADED) or ctx.log.has(*_LOADED)
    if not (
        (inside and ctx.says("values to unpack"))
        or (ctx.says("Expected tensors only") and was_loaded)
        or (named and ctx.says(*_LEFT_OVER, "file too short"))
        or (ctx.says(*_GARBLED) and in_reading)
        or ctx.says(*_BY_ITS_OWN_WORD)
    ):
        return None
    folder = named or (inside[1] if inside else "~/.cache/vllm/torch_compile_cache")
    ours = folder.endswith("torch_compile_cache")
    test = ". This variable tells whether the cache is at fault"
    return Match(
        "A cached kernel or graph does not fit this launch, or was only half written",
        Remedy(
            f"Move {folder} aside, and it is compiled anew. Servers that run at the same time need "
            f"a cache each{test if ours else ''}",
            [SetEnv("VLLM_DISABLE_COMPILE_CACHE", "1")] if ours else [],
        ),
    )
