"""Measure the model that a worker has built."""

from __future__ import annotations

from typing import Any

from .stand_ins import tensors

_BY_TOKEN = ("FullAttention", "MLAAttention", "SlidingWindow", "ChunkedLocalAttention")


def measure(models: list[Any], worker: Any, config: Any) -> dict[str, Any]:
    """Return the fields of a `BuiltRank`. `models` are the main one and any draft model."""
    modules = [module for model in models for module in model.modules()]
    held = (t for module in modules for t in _tensors_of(module) if getattr(t, "is_meta", False))
    attention = config.compilation_config.static_forward_context.values()
    backends = (getattr(a, "attn_backend", None) or getattr(a, "backend", None) for a in attention)
    methods = {type(m.quant_method).__name__ for m in modules if getattr(m, "quant_method", None)}
    return {
        "weights": sum(storage.nbytes() for storage in set(map(tensors.storage_of, held))),
        "attention": sorted({_name_of(backend) for backend in backends if backend}),
        "quantization": sorted(m for m in methods if not m.startswith("Unquantized")),
        "cache": _cache_layers(worker),
    }


def _tensors_of(module: Any) -> list[Any]:
    found = [*module.parameters(False), *module.buffers(False)]
    # The room for adapters is in plain attributes.
    for name, value in vars(module).items():
        if name.endswith("_stacked"):
            found += value if isinstance(value, (tuple, list)) else [value]
    return found


def _name_of(backend: Any) -> str:
    return str(backend.get_name() if hasattr(backend, "get_name") else backend.name)


def _cache_layers(worker: Any) -> list[dict[str, Any]] | None:
    """Return the bytes that each layer keeps for a token or for a request.

    None for the V0 engine, and for a model with a kind of cache that grows in another way.
    """
    if hasattr(worker, "get_kv_cache_layer_configs"):
        layers = [
            (layer.manager_cls.__name__, layer.spec, layer.manager_config.params)
            for layer in worker.get_kv_cache_layer_configs().values()
        ]
    elif hasattr(worker, "get_kv_cache_spec"):
        layers = [(type(spec).__name__, spec, spec) for spec in worker.get_kv_cache_spec().values()]
    else:
        return None
    found: list[dict[str, Any]] = []
    for kind, spec, settings in layers:
        if kind.startswith("Mamba"):
            found.append({"state": spec.page_size_bytes})
        elif kind.startswith(_BY_TOKEN):
            names = ("sliding_window", "attention_chunk_size")
            window = next(filter(None, (getattr(settings, name, None) for name in names)), None)
            found.append({"token": spec.page_size_bytes / spec.block_size, "window": window})
        else:
            return None
    return found
