"""Choose an attention backend that runs on any GPU that vLLM does.

From `get_attn_backend_cls` in vLLM's `platforms/cuda.py`, and each backend's
`supports_compute_capability`: Triton's takes every GPU. Before it had that name, the V1 engine
needed compute capability 8.0, and the V0 engine's xFormers backend did not.
"""

from doctor.analysis.packages import satisfies
from doctor.data.release_index.launch import having, indexed
from doctor.remedies.actions import Remedy, SetEnv, SetFlag

ATTENTION_FLAG, ATTENTION_VARIABLE = "--attention-backend", "VLLM_ATTENTION_BACKEND"
_TRITON_FROM = "0.11.0"


def portable_backend(release: str | None, *, is_mla: bool = False) -> Remedy:
    """For a release of the index, or for the newest where the release is not known."""
    backend = "TRITON_MLA" if is_mla else "TRITON_ATTN"
    with_flag = having("spellings", ATTENTION_FLAG)
    if release is None:
        first = next(version for version in indexed() if version in with_flag)
        advice = (
            f"Use the {backend} backend. Before vLLM {first}, {ATTENTION_VARIABLE} selects it, "
            f"and before {_TRITON_FROM} use VLLM_USE_V1=0 with {ATTENTION_VARIABLE}=XFORMERS"
        )
        return Remedy(advice, [SetFlag(ATTENTION_FLAG, backend)])
    if release in with_flag:
        return Remedy(f"Use the {backend} backend", [SetFlag(ATTENTION_FLAG, backend)])
    if satisfies(release, f">={_TRITON_FROM}"):
        return Remedy(f"Use the {backend} backend", [SetEnv(ATTENTION_VARIABLE, backend)])
    backend = backend if is_mla else "XFORMERS"
    actions = [SetEnv("VLLM_USE_V1", "0"), SetEnv(ATTENTION_VARIABLE, backend)]
    return Remedy(f"Use the V0 engine with the {backend} backend", actions)
