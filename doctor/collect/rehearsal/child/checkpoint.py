"""Watch vLLM load a checkpoint, and name the tensors that do not fit."""

from __future__ import annotations

import importlib
import re
import time
import traceback
from typing import Any, Iterable, Iterator

from . import failures, stages
from .stand_ins import tensors

_MOST_NAMES, _SECONDS_FOR_MORE = 12, 3.0
# Scales, biases and the like may keep their initial values on purpose.
_MUST_BE_LOADED = re.compile(r"[._](?:q?weight|weight_packed)$")
# A model may have other weights that it never uses, and so never loads.
_ALWAYS_USED = re.compile(
    r"(?:lm_head|embed_tokens|layers\.\d+\..*\b(?:(?:qkv|o|gate_up|down)_proj|w13|w2))[._]\w+$"
)
_NO_PLACE = "no module or parameter|nested weight|has no attribute `"


class Load:
    """One call of a model's `load_weights`."""

    def __init__(self, model: Any) -> None:
        self.model, self._load_weights = model, model.load_weights
        self._last: tuple[str, Any] | None = None
        self.missing: list[str] = []
        self._unexpected: list[str] = []
        self._misshapen: list[str] = []

    def __call__(self, weights: Iterable[tuple[str, Any]], *args: Any, **kwargs: Any) -> Any:
        # A model's loader may call itself.
        self.model.load_weights = self._load_weights
        stage, rest = stages.current(), iter(weights)
        try:
            loaded = self._load_weights(self._watching(rest), *args, **kwargs)
        except Exception as error:
            if reason := failures.described(error)["doubt"]:
                stages.skip(stage, f"{reason} ({type(error).__name__}: {str(error)[:200]})")
                stages.doubt(reason, *stages.IN_THE_WORKER)
                return None
            self._name_all_refused(error, rest)
            raise
        if loaded is not None:
            self.missing = self._never_loaded(set(loaded))
        return loaded

    @property
    def lacks_what_is_used(self) -> bool:
        return any(map(_ALWAYS_USED.search, self.missing))

    def mismatch(self) -> dict[str, Any]:
        """Return the first few names of each kind, and their number."""
        kinds = {
            "missing": self.missing,
            "unexpected": self._unexpected,
            "misshapen": self._misshapen,
        }
        return {
            kind: {"names": names[:_MOST_NAMES], "count": len(names)}
            for kind, names in kinds.items()
            if names
        }

    def _watching(self, weights: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        for self._last in weights:
            yield self._last
        self._last = None

    def _name_all_refused(self, error: Exception, rest: Iterator[tuple[str, Any]]) -> None:
        """vLLM stops at the first, so it is given the rest again and again."""
        until = time.monotonic() + _SECONDS_FOR_MORE
        while self._last and self._note(error, *self._last) and time.monotonic() < until:
            self._last = None
            try:
                self._load_weights(self._watching(rest))
            except Exception as later:
                error = later

    def _note(self, error: Exception, name: str, tensor: Any) -> bool:
        """Return whether the error is about this tensor."""
        torch = importlib.import_module("torch")
        frames = [frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__)]
        into = [f["param"] for f in frames if isinstance(f.get("param"), torch.Tensor)]
        if isinstance(error, KeyError) or re.search(_NO_PLACE, str(error)):
            self._unexpected.append(name)
        elif into and isinstance(error, (AssertionError, RuntimeError, ValueError, IndexError)):
            shapes = f"{list(tensor.shape)}, for a parameter of {list(into[-1].shape)}"
            self._misshapen.append(f"{name} is {shapes}")
        else:
            return False
        return True

    def _never_loaded(self, loaded: set[str]) -> list[str]:
        """vLLM's own count is not enough: it leaves out quantized models, and some layers."""
        every = list(self.model.named_parameters(remove_duplicate=False))
        filled = tensors.written | {tensors.storage_of(p) for name, p in every if name in loaded}
        return [
            name
            for name, parameter in self.model.named_parameters()
            if _MUST_BE_LOADED.search(name) and parameter.numel() > 1
            if tensors.storage_of(parameter) not in filled
        ]
