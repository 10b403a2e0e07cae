"""Whose code raised an error."""

import re
import sys

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.exits import ending_in
from doctor.analysis.logs.installers import installer_of
from doctor.analysis.logs.options import PARSER_ERROR
from doctor.analysis.logs.paths import distribution_at, package_of_module
from doctor.analysis.logs.refusals import refusal_of
from doctor.snapshot.log import Frame

MODEL_CODE, SCRIPT = "model code", "script"
"""The owners that are no package: a checkpoint's own Python files, and any other loose file."""

_STANDARD = re.compile(r"<|(?!.*-packages/).*/(?:lib(?:64)?/python3[.\d]*t?|Lib)/")
# These only call what raises: a validator, or another package's kernel.
_CALLS_ON = re.compile(r"/pydantic/|/torch/_ops\.py|/torch/utils/_device\.py|uvloop/")


def owner_of(ctx: MatchContext) -> str | None:
    """The distribution of the innermost frame. With no frames, that of the exception's class."""
    if installer := installer_of(ctx):
        return installer
    if (ending := ending_in(ctx.entry.text)) and ending.signal:
        # These frames are those of the process that saw another end.
        return None
    owners = [_owner(ctx, frame) for frame in ctx.entry.frames if _is_telling(frame)]
    of_class = _class_owner(ctx)
    # Compiled code raises its own classes, and has no frames.
    if of_class and of_class not in owners:
        return of_class
    if owners:
        return owners[-1]
    if ctx.entry.exception == "OutOfMemoryError" or ctx.says("CUDA error: ", "CUDA out of memory"):
        return "torch"
    parser = PARSER_ERROR.match(ctx.entry.text)
    return (
        "vllm" if (parser and parser[1] in ("vllm", "api_server.py")) or refusal_of(ctx) else None
    )


def _is_telling(frame: Frame) -> bool:
    return not (_STANDARD.match(frame.path) or _CALLS_ON.search(f"/{frame.path}"))


def _owner(ctx: MatchContext, frame: Frame) -> str:
    if "/transformers_modules/" in frame.path:
        return MODEL_CODE
    return distribution_at(ctx, frame.path) or SCRIPT


def _class_owner(ctx: MatchContext) -> str | None:
    named = re.match(rf"(\w+)\.[\w.]*{ctx.entry.exception}\b", ctx.entry.text)
    top = named[1] if named and ctx.entry.exception else ""
    if not top or top in sys.stdlib_module_names or top.startswith(("pydantic", "_")):
        return None
    return "safetensors" if top == "safetensors_rust" else package_of_module(top)
