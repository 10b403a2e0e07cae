"""Describe a failure, and decide whether a real launch would meet it too."""

from __future__ import annotations

import os
import re
import traceback
from typing import Any

from . import stages
from .stand_ins import tensors

_OURS = os.path.dirname(__file__)
_MOST_FRAMES, _MOST_LINES, _LONGEST_CHAIN = 40, 6, 20

_NO_DRIVER = re.compile(
    r"libcuda\.so|undefined symbol: cu[A-Z]|CUDA[ _](?:driver|error)|cudaError|NVIDIA driver|NVML"
    r"|No CUDA GPUs|no CUDA-capable|Played[A-Z]|Operation not supported",
    re.I,
)
# In the message, or in the line that raised it.
_NO_DEVICE = re.compile(
    r"\bmeta\b(?![-/])|is_meta|is_cuda\b(?!\()|\.device\b|data_ptr|pinned|same device"
    r"|CUDA tensor|\bfake\b|nvcc|CUDA_HOME",
    re.I,
)
_NEEDS_A_GPU = re.compile(
    r"/(?:torch/(?:cuda|accelerator|distributed|_dynamo|_inductor)|triton/(?:runtime|backends)"
    r"|flashinfer|deep_gemm|cutlass|tilelang|cuda|vllm/distributed/device_communicators)/"
)
_ABOUT_SHAPES = re.compile(r"size of tensor|\bshape\b|dimension|sizes|out of range", re.I)
_NETWORK = re.compile(
    r"Connect\w*Error|Timeout\b|(?:Proxy|SSL|Protocol)Error|gaierror|failed to download"
)
_NO_ROOM = re.compile(r"^MemoryError|allocate memory|No space left|quota exceeded|too large: '")
_ASKS_THE_HUB = re.compile(r"/huggingface_hub/(?:hf_api|hf_file_system|utils/_http)\.py")
_REFUSED_BY_THE_HUB = re.compile(r"^(?:Repository|Revision|(?:Remote)?Entry)NotFound|Gated|Offline")
# Here vLLM reaches for the GPU at every turn, so only what it refuses on purpose counts.
_MOSTLY_PLAYED = ("worker", "preparation")

logged: list[BaseException] = []
"""Errors that vLLM only logs, before it raises one that does not name them."""


def chain_of(error: BaseException) -> list[BaseException]:
    """Return `error` and those that it was raised from, innermost last."""
    chain = [error]
    while len(chain) < _LONGEST_CHAIN and (cause := chain[-1].__cause__):
        chain.append(cause)
    return chain


def described(error: BaseException) -> dict[str, Any]:
    """Return the fields of the event that reports `error`."""
    chain = chain_of(error)
    if logged and "inspected" in str(error):
        chain += chain_of(logged[-1])
    root = chain[-1]
    under_way = max(map(stages.open_at, chain), key=len)
    frames = [f for e in chain for f in _frames(e) if not f.filename.startswith(_OURS)]
    outer = [f"It led to {_lines(error)[0]}"] if root is not error else []
    # An error that was raised while another was handled may hide that one.
    handled = [e.__context__ for e in chain if e.__context__ and not e.__cause__]
    doubts = [why_not_real(e, under_way[-1]) for e in (root, *filter(_is_a_limit, handled))]
    doubts.append(_why_the_hub_may_be_at_fault(chain))
    return {
        "open": under_way,
        "outcome": "raised",
        "lines": [*_lines(root), *outer],
        "frames": [(f.filename, f.lineno or 0, f.name, f.line or "") for f in frames][
            -_MOST_FRAMES:
        ],
        "doubt": next(filter(None, doubts), None),
    }


def why_not_real(error: BaseException, stage: str) -> str | None:
    """Return why the rehearsal itself may have caused `error`, or None if it cannot have."""
    if _is_a_limit(error):
        return str(error)
    message, frames = f"{type(error).__name__}: {error}", _frames(error)
    last = frames[-1] if frames else traceback.FrameSummary("", 0, "", line="")
    if _NO_DRIVER.search(message):
        return "vLLM needs a real driver there"
    if _NETWORK.search(" ".join([*(kind.__name__ for kind in type(error).__mro__), message])):
        return "the network did not answer"
    if _NO_ROOM.search(message):
        return "the rehearsal ran out of memory or of room for its temporary files"
    # No stand-in hides a package.
    is_missing = isinstance(error, ImportError if stage == "imports" else ModuleNotFoundError)
    if is_missing and not last.filename.startswith(_OURS):
        return None
    if reason := stages.doubt_about(stage):
        return reason
    caller = next((f for f in reversed(frames) if "/torch/" not in f.filename), last)
    is_from_torch = caller.filename == tensors.__file__ and "func(" in (caller.line or "")
    if is_from_torch and not _ABOUT_SHAPES.search(message):
        return "torch cannot do that on its meta device"
    if caller.filename.startswith(_OURS) and not is_from_torch:
        return "a stand-in does not fit this vLLM"
    if stage != "imports" and any(_NEEDS_A_GPU.search(f.filename) for f in frames[-3:]):
        return "vLLM needs a real GPU there"
    if stage in stages.IN_THE_WORKER:
        if _NO_DEVICE.search(f"{message}\n{last.line}"):
            return "vLLM needs tensors on a real GPU there"
        is_refusal = (last.line or "").startswith("raise ") and isinstance(
            error, (ValueError, NotImplementedError, ImportError)
        )
        if stage in _MOSTLY_PLAYED and not is_refusal:
            return "that step works on the GPU, which is only played"
    return None


def _why_the_hub_may_be_at_fault(chain: list[BaseException]) -> str | None:
    is_refusal = any(_REFUSED_BY_THE_HUB.search(type(error).__name__) for error in chain)
    was_asking = any(_ASKS_THE_HUB.search(f.filename) for error in chain for f in _frames(error))
    return "the hub gave no clear answer" if was_asking and not is_refusal else None


def _is_a_limit(error: BaseException) -> bool:
    return isinstance(error, stages.StandInLimit)


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if os.path.isabs(frame.filename)]


def _lines(error: BaseException) -> list[str]:
    lines = f"{type(error).__name__}: {error}"[:4000].splitlines()
    return [line.strip() for line in lines if line.strip()][:_MOST_LINES]
