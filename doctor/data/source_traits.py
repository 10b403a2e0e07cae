"""Things that an installed vLLM does or does not do, told from its own source.

That holds for nightlies and forks too, where a version number says little.
"""

from doctor.data.code_pattern import CodePattern

READS_EXTENDED_SPECIAL_TOKENS = "reads-extended-special-tokens"
IMPORTS_TORCHAUDIO = "imports-torchaudio"
NEEDS_TORCHCODEC = "needs-torchcodec"
USES_CACHETOOLS_INTERNALS = "uses-cachetools-internals"
READS_ONLY_GPU_NUMBERS = "reads-only-gpu-numbers"
PLATFORM_READS_ONLY_GPU_NUMBERS = "platform-reads-only-gpu-numbers"
CHECKS_SHARED_MEMORY = "checks-shared-memory"
NEEDS_UVA = "needs-uva"
DOES_WITHOUT_UVA = "does-without-uva"
V2_RUNNER_IS_OPT_IN = "v2-runner-is-opt-in"

_GPU_NUMBER = "return int(physical_device_id)"
_BUFFERS = ("vllm.v1.worker.gpu.buffer_utils",)

SOURCE_TRAITS = {
    # `get_cached_tokenizer` in 0.8.5.post1; gone in 0.35.0.
    READS_EXTENDED_SPECIAL_TOKENS: CodePattern(
        ("vllm.transformers_utils.tokenizer",), "tokenizer.all_special_tokens_extended"
    ),
    # 0.35.0 imports it at start and catches ImportError, but a library that fails to load
    # raises OSError. 0.8.5.post1 does not import it.
    IMPORTS_TORCHAUDIO: CodePattern(
        ("vllm.multimodal.audio",), "import torchaudio", top_level=True
    ),
    # Only 0.25.0. torchcodec raises RuntimeError, which vllm-project/vllm#47888 catches.
    NEEDS_TORCHCODEC: CodePattern(
        ("vllm.multimodal.video",),
        "try: from torchcodec.decoders import VideoDecoder\nexcept ImportError: ...",
        top_level=True,
    ),
    # Removed in vllm-project/vllm#16689.
    USES_CACHETOOLS_INTERNALS: CodePattern(("vllm.utils",), "self._LRUCache__update()"),
    # In platforms/cuda.py in 0.8.5.post1, later in the base class. 0.35.0 asks NVML for a UUID.
    READS_ONLY_GPU_NUMBERS: CodePattern(("vllm.platforms.cuda",), _GPU_NUMBER),
    PLATFORM_READS_ONLY_GPU_NUMBERS: CodePattern(("vllm.platforms.interface",), _GPU_NUMBER),
    # 0.35.0 refuses a buffer that does not fit; 0.8.5.post1 fails only when it is filled.
    CHECKS_SHARED_MEMORY: CodePattern(
        ("vllm.distributed.device_communicators.shm_broadcast",), "def check_shm_free_space(): ..."
    ),
    # vllm-project/vllm#43381. 0.35.0 has both.
    NEEDS_UVA: CodePattern(_BUFFERS, "'*UVA is not available*'"),
    DOES_WITHOUT_UVA: CodePattern(_BUFFERS, "class NonUvaBuffer: ..."),
    # Only that runner needs UVA. From 0.22.0 on, vLLM chooses it unasked for some models.
    V2_RUNNER_IS_OPT_IN: CodePattern(("vllm.envs",), "VLLM_USE_V2_MODEL_RUNNER: bool = False"),
}
