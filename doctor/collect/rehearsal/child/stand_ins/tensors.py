"""Stand-ins for GPU memory and kernels: a tensor meant for the GPU gets a shape and no data."""

from __future__ import annotations

import importlib
import mmap
from typing import Any

from .. import hooks, stages

_LARGE = 1 << 20
_READ_VALUES = {"item", "tolist", "numpy", "__bool__", "__int__", "__float__", "__index__"}
_COMPARE_VALUES = {"equal", "allclose"}

written: set[Any] = set()
"""The storages that something was copied into."""


def storage_of(tensor: Any) -> Any:
    """Return what a tensor and all its views have in common."""
    return tensor.untyped_storage()


def install() -> None:
    """From now on, this thread's tensors for the GPU are on torch's meta device."""
    torch = importlib.import_module("torch")
    methods = {"__torch_function__": _redirecting(torch)}
    type("PlayedGpu", (torch.overrides.TorchFunctionMode,), methods)().__enter__()
    # These would be compiled on first use.
    for kind in ("jit.JITFunction", "autotuner.Autotuner"):
        module, name = kind.split(".")
        hooks.replace(f"triton.runtime.{module}", f"{name}.run", lambda _: hooks.returning())
    importlib.import_module("torch._dynamo").config.disable = True


def _redirecting(torch: Any) -> Any:
    default = importlib.import_module("torch.utils._device")
    makers, meta, tensor = default._device_constructors(), torch.device("meta"), torch.Tensor

    def is_gpu(device: Any) -> bool:
        return isinstance(device, int) or str(device).startswith("cuda")

    def is_played(value: Any) -> bool:
        return isinstance(value, tensor) and value.is_meta

    def made_up(like: Any) -> Any:
        stages.doubt("vLLM reads the values of a tensor there, and the rehearsal has none")
        return torch.ones((), dtype=like.dtype, device="cpu").expand(like.shape)

    def __torch_function__(_: Any, func: Any, __: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            return func(*args)
        device = kwargs.get("device")
        if device is None and func in makers:
            device = default.CURRENT_DEVICE
        if is_gpu(device):
            device = kwargs["device"] = meta
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        first: Any = args[0] if args else None
        if name == "copy_" and is_played(first):
            written.add(storage_of(first))
        elif name == "copy_" and is_played(args[1]):
            made_up(first)
            return first
        elif name == "cuda":
            return first.to(meta)
        elif name == "pin_memory":
            return first
        elif name == "is_pinned":
            return True
        elif name in ("to", "cpu") and isinstance(first, tensor):
            place = args[1] if isinstance((*args, None)[1], (str, int, torch.device)) else device
            if is_played(first) and (name == "cpu" or str(place) == "cpu"):
                place = meta
            if name == "cpu" and place is meta:
                return first
            if place is meta or is_gpu(place):
                if "device" in kwargs:
                    kwargs["device"] = meta
                else:
                    args = (first, meta, *args[2:])
        elif name in _READ_VALUES and is_played(first):
            args = (made_up(first), *args[1:])
        elif name in _COMPARE_VALUES and any(map(is_played, args)):
            made_up(first)
            return True
        elif name == "zeros" and str(device) in ("cpu", "None"):
            return _untouched_zeros(torch, args, kwargs)
        elif isinstance(func, (torch._ops.OpOverloadPacket, torch._ops.OpOverload)):
            return _kernel(torch, func, args, kwargs)
        return func(*args, **kwargs)

    return __torch_function__


def _untouched_zeros(torch: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The worker keeps gigabytes of buffers on the host. Pages that nothing writes cost nothing."""
    like = torch.empty(*args, **{**kwargs, "device": "meta"})
    size = like.numel() * like.element_size()
    if size < _LARGE:
        return torch.zeros(*args, **kwargs)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return torch.frombuffer(pages, dtype=like.dtype).view(like.shape)


def _kernel(torch: Any, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call an operator of torch's or of an extension, unless that would need a GPU."""
    name = str(operator)
    if "view_from_cpu" in name:
        return args[0].to("meta")
    overload = getattr(operator, "default", operator)
    takes_tensors = any(isinstance(arg, torch.Tensor) for arg in (*args, *kwargs.values()))
    if name.startswith(("aten.", "prims.")) or not hasattr(overload, "_schema"):
        return operator(*args, **kwargs)
    if not takes_tensors:
        # Such as which GPUs a kernel was built for. One that asks the driver raises.
        return operator(*args, **kwargs)
    if not overload._schema.returns:
        return None
    if not torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), "Meta"):
        raise stages.StandInLimit(f"the kernel {name} needs a real GPU")
    return operator(*args, **kwargs)
