"""The folders in which vLLM, Triton, torch and FlashInfer keep what they download and compile."""

from __future__ import annotations

import re

from doctor.analysis.logs.context import MatchContext
from doctor.findings import Remedy
from doctor.rules.logs.signature import Cause, Signatures

signatures = Signatures()

_COMPILED = (
    r"""([^\s'"(]{0,400}?/(?:torch_compile_cache|torchinductor_[\w-]+|\.triton/cache"""
    r"|\.cache/(?:flashinfer|torch_extensions)|\.deep_gemm))/"
)
_READERS = (
    *("compilation/compiler_interface.py", "_inductor/codecache.py", "triton/runtime/cache.py"),
    *("_inductor/standalone_compile.py", "compilation/caching.py", "_inductor/remote_cache.py"),
    *("triton/compiler/compiler.py", "autotune_cache.py", "torch/compiler/_cache.py"),
)
_LOADED = ("Directly load the compiled", "Directly load AOT", "compilation/caching.py")
_GARBLED = ("JSONDecodeError", "UnpicklingError", "EOFError", "Stale file handle")
_BY_ITS_OWN_WORD = (
    *("Inductor cache lookup failed", "corrupted compilation artifact"),
    *("vLLM failed to compile the model", "Bytes object is corrupted"),
    "failed to get the hash of the compiled graph",
)
_LEFT_OVER = ("undefined symbol", "cannot open shared object", "[Errno 2]", "GLIBC_2")
_WRITERS = ("makedirs", "mkdir", "filelock", "huggingface_hub", "cache", "mkstemp", "mkdtemp")
_VARIABLES = {
    "huggingface": "HF_HOME",
    "triton": "TRITON_CACHE_DIR",
    "torchinductor": "TORCHINDUCTOR_CACHE_DIR",
    "flashinfer": "FLASHINFER_WORKSPACE_BASE",
    ".config": "VLLM_CONFIG_ROOT",
    ".cache/vllm": "VLLM_CACHE_ROOT",
}


@signatures.add(
    "stale-compile-cache",
    *(
        *_GARBLED,
        *_LEFT_OVER,
        "values to unpack",
        "Expected tensors only",
        "file too short",
        *_BY_ITS_OWN_WORD,
    ),
)
def stale(seen: MatchContext) -> Cause | None:
    frames = seen.entry.frames
    # Any error in a compiled model has frames in the cache, so only the innermost tells.
    inside = re.match(_COMPILED, frames[-1].path) if frames else None
    named = seen.find(rf"(?:Error: |directory: '|required by ){_COMPILED}")
    in_reading = seen.within(*_READERS, innermost=6) or seen.log.has("BackendCompilerFailed")
    was_loaded = seen.within(*_LOADED) or seen.log.has(*_LOADED)
    if not (
        (inside and seen.says("values to unpack"))
        or (seen.says("Expected tensors only") and was_loaded)
        or (named and seen.says(*_LEFT_OVER, "file too short"))
        or (seen.says(*_GARBLED) and in_reading)
        or seen.says(*_BY_ITS_OWN_WORD)
    ):
        return None
    folder = named or (inside[1] if inside else "~/.cache/vllm/torch_compile_cache")
    ours = folder.endswith("torch_compile_cache")
    return Cause(
        "A cached kernel or graph does not fit this launch, or was only half written",
        Remedy(
            f"Move {folder} aside, and it is compiled anew. Servers that run at the same time need "
            f"a cache each{'. This variable tells whether the cache is at fault' * ours}",
            env={"VLLM_DISABLE_COMPILE_CACHE": "1"} if ours else {},
        ),
    )


@signatures.add(
    "cache-unwritable",
    *("Permission denied", "Read-only file system", "No space left on device", "quota exceeded"),
    *("failed to map segment from shared object", "PermissionError"),
    "trying to write in your cache folder",
)
def unwritable(seen: MatchContext) -> Cause | None:
    path = seen.find(r"(?:: '?|Error at |folder \()(/[^\s':)]*)") or ""
    is_full = seen.says("No space left", "quota exceeded")
    is_cache = re.search(r"cache|/\.\w|^/tmp|huggingface|triton|flashinfer", path)
    if seen.has("/dev/shm", "/psm_") or seen.within("shared_memory", "synchronize.py"):
        return None
    if re.search(r"/bin/|\.(?:safetensors|json)$", path) and not is_full:
        return None
    fetching = not (path or seen.entry.frames) and any(
        "huggingface_hub" in f.path for f in seen.log.frames
    )
    if not (
        is_cache
        or fetching
        or seen.within(*_WRITERS, innermost=4)
        or (is_full and seen.entry.exception)
    ):
        return None
    where = " ".join([path, *(frame.path for frame in seen.entry.frames[-6:])])
    variable = next((name for word, name in _VARIABLES.items() if word in where), "XDG_CACHE_HOME")
    problem = "is on a full disk" if is_full else "cannot be written"
    if seen.says("failed to map segment"):
        problem = "is on a file system that runs no code"
    return Cause(
        f"{path or 'A cache'} {problem}",
        Remedy(f"Point {variable}, or HOME for every cache, at a folder that this user can write"),
    )


signatures.fixed(
    "cache-unwritable",
    "getpwuid(): uid not found",
    title="This user has no name, by which torch would name its cache folder",
    remedy=Remedy("Give it one", env={"USER": "vllm"}),
)
