"""A vLLM plugin that lets a CUDA wheel run its own CPU backend, without that backend's kernels.

It is copied to the path of the venv's interpreter. Models are built, loaded and given adapters by
vLLM's own code. 0.8.5 can also answer with one token, for which it reads no KV cache.
"""

import os
from importlib import import_module
from typing import Any


def platform() -> str:
    return f"{__name__}.Processor"


def __getattr__(name: str) -> Any:
    """Make the platform late: vLLM is half imported when it loads this module."""
    if name != "Processor":
        raise AttributeError(name)
    base: Any = import_module("vllm.platforms.cpu").CpuPlatform

    class Processor(base):  # type: ignore[misc]
        @classmethod
        def get_cpu_architecture(cls) -> Any:
            # On x86, vLLM insists on triton-cpu.
            return import_module("vllm.platforms.interface").CpuArchEnum.OTHER

        @classmethod
        def import_kernels(cls) -> None:
            pass

        @classmethod
        def check_and_update_config(cls, config: Any) -> None:
            super().check_and_update_config(config)
            # It saves importing everything again.
            os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"

    return Processor


def replace_kernels() -> None:
    def nothing(*_: object, **__: object) -> None:
        pass

    kernels = import_module("torch").ops._C
    kernels.init_cpu_memory_env = kernels.silu_and_mul = nothing
    vars(import_module("vllm._custom_ops"))["reshape_and_cache"] = nothing
    # Each layer then takes its implementation in plain torch.
    import_module("vllm.model_executor.custom_op").CustomOp.enabled = classmethod(lambda _: False)
