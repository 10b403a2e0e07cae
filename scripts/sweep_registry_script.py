"""The half of `sweep_registry.py` that the examined interpreter runs, in a `Session`."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import shutil
import signal
import sys
from typing import Any

_LAYERS = 6
_TYPES = {"torch.float32": "F32", "torch.bfloat16": "BF16", "torch.int64": "I64"}
_state: dict[str, Any] = {}


def prepare(folder: str, package: str, plan: dict[str, Any]) -> None:
    sys.path.append(folder)
    launch = importlib.import_module(f"{package}.launch").Launch(globals()["tell"], plan)
    _state.update(launch=launch, folder=folder, tiny=plan["tiny_model"])
    for module in ("entrypoints.cli.serve", "v1.engine.async_llm", "v1.worker.gpu_worker"):
        importlib.import_module(f"vllm.{module}")


def architectures() -> list[str]:
    """Those that vLLM implements itself, and those that it runs through transformers."""
    tables = vars(importlib.import_module("vllm.model_executor.models.registry"))
    through = tables.get("_TRANSFORMERS_SUPPORTED_MODELS", {})
    causal = [name for name, (_, kind) in through.items() if "MultiModal" not in kind]
    return sorted({*tables["_TEXT_GENERATION_MODELS"], *filter(_generates, causal)})


def _generates(name: str) -> bool:
    return name.endswith(("CausalLM", "LMHeadModel", "Generation"))


def write_model(architecture: str, settings: dict[str, Any]) -> str:
    """Return the model's folder. Raises if transformers has no such model."""
    kind = getattr(importlib.import_module("transformers"), architecture)
    config = kind.config_class(**settings)
    with contextlib.suppress(Exception):
        if "num_hidden_layers" not in settings and (every := config.num_hidden_layers) > _LAYERS:
            small = kind.config_class(**settings, num_hidden_layers=_LAYERS)
            # Some keep a list of all the layers, whatever their number, or count them in parts.
            values = small.to_dict()
            lists = [v for v in values.values() if isinstance(v, list) and len(v) == every]
            if not (lists or any(key.startswith("n_") and "layers" in key for key in values)):
                config = small
    config.architectures, config.torch_dtype = [architecture], "bfloat16"
    folder = f"{_state['folder']}/{architecture}"
    shutil.copytree(_state["tiny"], folder, ignore=shutil.ignore_patterns("*.safetensors"))
    config.save_pretrained(folder)
    # In a fork, so that what it imports and registers does not help or harm vLLM.
    if not (pid := os.fork()):
        try:
            _write_headers(kind, config, f"{folder}/model.safetensors")
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    return folder


def _write_headers(kind: Any, config: Any, path: str) -> None:
    with importlib.import_module("torch").device("meta"):
        model = kind(config)
    tensors = model.state_dict()
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for tied in parameters.keys() - dict(model.named_parameters()).keys():
        tensors.pop(tied, None)
    with contextlib.suppress(ImportError):
        # transformers 5 keeps experts otherwise in memory than on disk.
        loading = importlib.import_module("transformers.core_model_loading")
        tensors = loading.revert_weight_conversion(model, tensors)
    header, size = {}, 0
    for name, tensor in tensors.items():
        end, dtype = size + tensor.numel() * tensor.element_size(), _TYPES[str(tensor.dtype)]
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + size)


def rehearse(arguments: list[str]) -> None:
    if not (pid := os.fork()):
        _state["launch"].run("serve", arguments)
    signal.alarm(0)
    if os.waitpid(pid, 0)[1]:
        os._exit(1)
