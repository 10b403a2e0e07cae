"""Which packages vLLM cannot start without, and which are built on it."""

NEEDED_AT_START = frozenset({
    "aiohttp", "anyio", "cachetools", "cloudpickle", "fastapi", "filelock", "huggingface-hub",
    "jinja2", "msgspec", "numpy", "openai", "packaging", "partial-json-parser", "pillow",
    "prometheus-client", "psutil", "py-cpuinfo", "pydantic", "pydantic-core", "pyyaml", "pyzmq",
    "requests", "safetensors", "starlette", "sympy", "tokenizers", "torch", "tqdm", "transformers",
    "typing-extensions", "uvicorn", "uvloop", "watchfiles",
})  # fmt: skip
"""With any one of these hidden, the server and worker of both 0.8.5.post1 and 0.35.0 fail to
import. Others are needed by one release or by one feature."""

ENFORCED_AT_IMPORT = {
    # `pkgs_to_check_at_runtime` in transformers/dependency_versions_check.py, 4.51 and 5.25.
    "transformers": frozenset({
        "filelock", "huggingface-hub", "numpy", "packaging", "pyyaml", "regex", "safetensors",
        "tokenizers", "tqdm",
    }),
    # `_ensure_pydantic_core_version` in pydantic/version.py, 2.14.
    "pydantic": frozenset({"pydantic-core"}),
}  # fmt: skip
"""Packages that check these requirements of theirs when imported, and raise."""

UNDECLARED = {"triton": ("<3.3", "setuptools")}
"""In these versions, a package imports another that its metadata omits. From
`triton/runtime/build.py` in 2.3.1 to 3.2.0. torch and vLLM bring it only on Python 3.12 and up."""

STOPPED_BY_UNDECLARED = ">=0.8"
"""These releases default to the V1 engine, whose worker imports Triton. Seen with 0.8.5.post1."""

TORCHCODEC_WITHOUT_FFMPEG = "0.16"
"""The first that can be imported where there is no FFmpeg. Tried with 0.14 to 1.0."""

USED_WHEN_PRESENT = frozenset({
    "deep-ep", "deep-gemm", "flash-attn", "flashinfer", "flashinfer-python", "torchao",
    "torchaudio", "torchcodec", "torchvision", "xformers",
})  # fmt: skip
"""Compiled companions of torch that vLLM imports for some models or GPUs, required or not."""

OTHER_HARDWARE = frozenset({
    "libtpu", "tpu-inference", "vllm-ascend", "vllm-gaudi", "vllm-neuron", "vllm-spyre", "vllm-tpu",
})  # fmt: skip
"""Distributions that put vLLM on another accelerator, at times on top of its CUDA wheel. From
`tpu_platform_plugin` in `vllm/platforms/__init__.py`, and the vllm-project's plugins."""

TORCH_FAMILY = ("torch", "torchaudio", "torchcodec", "torchvision")
"""Built together for each CUDA, and published together on PyTorch's index."""

CALLERS = {
    "lighteval": "lighteval", "llamafactory": "llamafactory", "lm_eval": "lm-eval",
    "lmcache": "lmcache", "openrlhf": "openrlhf", "swift": "ms-swift", "trl": "trl",
    "unsloth": "unsloth", "unsloth_zoo": "unsloth-zoo", "verl": "verl",
}  # fmt: skip
"""The distribution of each package's folder, for a traceback that runs through a checkout or
through a folder of another name."""
