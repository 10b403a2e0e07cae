"""Stand-ins for GPU memory and kernels: a tensor meant for the GPU gets a shape and no data."""

from __future__ import annotations

import importlib
import mmap
from typing import Any

from .. import hooks, stages

_LARGE, _LONGEST_TABLE = 1 << 20, 2048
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
    redirect = _Redirect(torch)
    methods = {"__torch_function__": lambda _, *args, **kwargs: redirect.call(*args, **kwargs)}
    type("PlayedGpu", (torch.overrides.TorchFunctionMode,), methods)().__enter__()
    # These would be compiled on first use.
    for kind in ("jit.JITFunction", "autotuner.Autotuner"):
        module, name = kind.split(".")
        hooks.replace(f"triton.runtime.{module}", f"{name}.run", lambda _: hooks.returning())
    importlib.import_module("torch._dynamo").config.disable = True


class _Redirect:
    """Handles each call of a torch function."""

    def __init__(self, torch: Any) -> None:
        self._torch, self._meta = torch, torch.device("meta")
        self._default = importlib.import_module("torch.utils._device")
        self._makers = self._default._device_constructors()
        self._operators = (torch._ops.OpOverloadPacket, torch._ops.OpOverload)

    def call(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) == "__get__":
            return func(*args)
        kwargs = dict(kwargs or {})
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if func in self._makers:
            return self._make(func, args, kwargs)
        if _is_gpu(kwargs.get("device")):
            kwargs["device"] = self._meta
        if isinstance(func, self._operators):
            return _kernel(self._torch, func, args, kwargs)
        if name in ("to", "cpu", "cuda"):
            return self._move(func, args, kwargs)
        if name in ("pin_memory", "is_pinned"):
            return args[0] if name == "pin_memory" else True
        played = [arg for arg in args if isinstance(arg, self._torch.Tensor) and arg.is_meta]
        if not played:
            return func(*args, **kwargs)
        if name == "copy_" and args[0].is_meta:
            written.add(storage_of(args[0]))
        elif name in _READ_VALUES:
            return func(self._made_up(args[0]), *args[1:], **kwargs)
        elif name in _COMPARE_VALUES:
            self._made_up(played[0])
            return True
        elif name in ("copy_", "__setitem__") and not args[0].is_meta:
            self._made_up(played[0])
            return args[0]
        elif name not in ("__getitem__", "__setitem__", "__set__"):
            args = [self._beside_played(arg) for arg in args]
        return func(*args, **kwargs)

    def _make(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        device = kwargs.get("device")
        device = self._default.CURRENT_DEVICE if device is None else device
        if func.__name__ == "zeros" and str(device) in ("cpu", "None"):
            return _untouched_zeros(self._torch, args, kwargs)
        if not _is_gpu(device):
            return func(*args, **kwargs)
        made = func(*args, **{**kwargs, "device": self._meta})
        # A short table, such as which experts are on this rank, is read again. It stays real.
        is_a_table = func.__name__ in ("arange", "full") and not made.is_floating_point()
        if is_a_table and made.numel() <= _LONGEST_TABLE:
            return func(*args, **{**kwargs, "device": "cpu"})
        return made

    def _move(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """What is played stays so, wherever it is sent."""
        tensor, *rest = args
        if func.__name__ != "to":
            return tensor.to(self._meta) if func.__name__ == "cuda" else tensor
        if rest and isinstance(rest[0], (str, int, self._torch.device)):
            rest[0] = self._meta if tensor.is_meta or _is_gpu(rest[0]) else rest[0]
        elif tensor.is_meta and "device" in kwargs:
            kwargs["device"] = self._meta
        return func(tensor, *rest, **kwargs)

    def _beside_played(self, value: Any) -> Any:
        return value.to(self._meta) if isinstance(value, self._torch.Tensor) else value

    def _made_up(self, like: Any) -> Any:
        stages.doubt("vLLM reads the values of a tensor there, and the rehearsal has none")
        return self._torch.ones((), dtype=like.dtype, device="cpu").expand(like.shape)


def _is_gpu(device: Any) -> bool:
    return isinstance(device, int) or str(device).startswith("cuda")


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
