"""Import what a server and its worker import before they touch a GPU. Fails as they would.

usage: python real_start.py, on the interpreter of a real vLLM
"""

import os
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

package = Path(find_spec("vllm").origin).parent
torch = import_module("torch")
# vLLM swaps Triton for a placeholder if it finds no GPU, as it does on a simulated machine.
with suppress(ImportError):
    import_module("triton.backends.nvidia.driver").CudaDriver.is_active = staticmethod(lambda: True)
# Some releases only log the failure of these, and crash at the first kernel.
for extension in ("_C", "_C_stable_libtorch"):
    if any(package.glob(f"{extension}.*so")):
        import_module(f"vllm.{extension}")
# Some modules ask as they are imported, and on a simulated machine only NVML answers.
platform = import_module("vllm.platforms").current_platform
torch.cuda.get_device_capability = lambda *_: tuple(platform.get_device_capability())
import_module("vllm.entrypoints.openai.api_server")
# V1 is the default engine from 0.8 on.
is_v0 = import_module("vllm.version").__version_tuple__[:2] < (0, 8)
import_module("vllm.worker.worker" if is_v0 else "vllm.v1.worker.gpu_worker")
os._exit(0)
