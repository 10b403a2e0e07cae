"""How far vLLM had come when an error was raised."""

import re
from collections.abc import Sequence
from itertools import pairwise

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.exits import ending_in
from doctor.analysis.logs.installers import installer_of
from doctor.analysis.logs.options import PARSER_ERROR
from doctor.analysis.logs.refusals import refusal_of
from doctor.data.stages import FUNCTIONS, PATHS, FailureStage
from doctor.snapshot.log import Frame, Stage

_BY_PROGRESS: dict[Stage, FailureStage] = {
    "starting": "configuration",
    "connecting": "configuration",
    "loading": "weights",
    "profiling": "profiling",
    "allocated": "profiling",
    "capturing": "graph capture",
    "warmed": "profiling",
    "serving": "serving",
}
_IMPORTS = re.compile(r"from \S+ import |import \w")
_OF_A_CONFIGURATION = re.compile(r"validation errors? for \w+Config\b")
_OF_A_REQUEST = re.compile(r"Error code: [45]\d\d|BadRequestError|in one (?:request|prompt)")


def stage_of(ctx: MatchContext, usual: FailureStage | None = None) -> FailureStage | None:
    """By the frames of the error and of those raised from it, and else by its kind.

    Then comes `usual`, which is where its cause fails, and last how far the log had come.
    """
    frames = [frame for link in ctx.chain for frame in link.entry.frames]
    if installer_of(ctx):
        return "install"
    if ctx.entry.exception in ("ImportError", "ModuleNotFoundError") or _imports(ctx.entry.frames):
        return "import"
    if PARSER_ERROR.match(ctx.entry.text):
        return "arguments"
    if (ending := ending_in(ctx.entry.text)) and ending.signal:
        return stage_reached(ctx)
    stage = _by_function(frames)
    # A trainer loads new weights into an engine that serves.
    if ctx.entry.stage == "serving" and stage not in ("adapter", "weights"):
        return "serving"
    if stage := stage or _by_path(frames):
        return stage
    if _OF_A_CONFIGURATION.search(ctx.text):
        return "configuration"
    if _OF_A_REQUEST.search(ctx.entry.text):
        return "serving"
    raised_in = [refusal.frame] if not frames and (refusal := refusal_of(ctx)) else []
    stage = usual or _by_function(raised_in) or _by_path(raised_in)
    return stage or stage_reached(ctx)


def stage_reached(ctx: MatchContext) -> FailureStage | None:
    """By the log's lines alone. As it is imported, vLLM names its platform but not its version."""
    if ctx.entry.stage == "starting" and not (ctx.run.vllm or ctx.run.settings):
        return "import"
    return _BY_PROGRESS.get(ctx.entry.stage)


def calls(frame: Frame, functions: Sequence[str]) -> str | None:
    """The first of the functions that this frame is in, or that its code calls."""
    own = frame.function.lstrip("_")
    return next((name for name in functions if _is(own, name) or f"{name}(" in frame.code), None)


def builds_the_model(frames: Sequence[Frame]) -> bool:
    """vLLM makes a model's tensors under `with torch.device(...)`, which leaves its own frame."""
    building = any(
        (f.function == "__init__" and re.search("model_executor/|vllm/models/", f.path))
        or f.path.endswith("torch/utils/_device.py")
        for f in frames
    )
    return building and not any(f.function.startswith("forward") for f in frames)


def _is(function: str, name: str) -> bool:
    """`weight_loader_v2` is a `weight_loader`, but `get_model_arch_config` is no `get_model`."""
    return function == name or (function.startswith(name) and not name.startswith("get_"))


def _by_function(frames: Sequence[Frame]) -> FailureStage | None:
    # Other programs have a `get_model` too.
    own = [frame for frame in frames if "/vllm/" in f"/{frame.path}" or "argparse" in frame.path]
    shown = (stage for stage, names in FUNCTIONS.items() if any(calls(f, names) for f in own))
    return next(shown, "weights" if builds_the_model(frames) else None)


def _by_path(frames: Sequence[Frame]) -> FailureStage | None:
    paths = " ".join(f"/{frame.path}" for frame in frames)
    return next((stage for stage, parts in PATHS.items() if any(p in paths for p in parts)), None)


def _imports(frames: Sequence[Frame]) -> bool:
    """Whether a module's own body raised it, and not the main program's."""
    return any(
        inner.function == "<module>" and (_IMPORTS.match(outer.code) or "importlib" in outer.path)
        for outer, inner in pairwise(frames)
    )
