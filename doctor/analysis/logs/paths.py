"""What the paths in a log tell."""

import re
from itertools import chain, pairwise
from posixpath import normpath

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import installed_if_known
from doctor.data.usage import CALLERS, USED_WHEN_PRESENT
from doctor.snapshot.log import Frame
from doctor.snapshot.packages import normalized

_INSTALLED = r".*/(?:site|dist)-packages/(?:[^/]*\.egg/)?"
_IN_VLLM = (
    r"(.*)/vllm/(?:__init__\.py|_\w+\.(?:py|abi3|cpython)|\w+\.cpython-|(?:config|utils|envs)(?:\.py|/)"
    r"|(?:attention|compilation|core|distributed|engine|entrypoints|executor|inputs|lora"
    r"|model_executor|multimodal|platforms|transformers_utils|v1|vllm_flash_attn|worker)/)"
)
_BY_MODULE = {"zmq": "pyzmq", "yaml": "pyyaml", "pil": "pillow", "cpuinfo": "py-cpuinfo"}
_NO_IMPORTER = ("importlib", "ctypes", "<frozen", "torch/_ops.py", "import_utils.py")


def package_of(path: str) -> str:
    """The package that a file belongs to. Empty if its path does not tell."""
    path = normpath(path)
    if installed := re.match(rf"{_INSTALLED}(\w+)", path):
        name = installed[1].lower().replace("_", "-")
        return next((known for known in sorted(USED_WHEN_PRESENT) if name.startswith(known)), name)
    if re.match(_IN_VLLM, f"/{path}"):
        return "vllm"
    folders = path.lower().replace("_", "-").split("/")
    known = (*sorted(USED_WHEN_PRESENT), "torch")
    return next((name for part in reversed(folders) for name in known if part.startswith(name)), "")


def package_of_module(module: str) -> str:
    """The package that a dotted name belongs to."""
    top = module.partition(".")[0].lower().replace("_", "-")
    return _BY_MODULE.get(top, top)


def importer_of(ctx: MatchContext) -> str:
    """The package whose code asked for what failed to load."""
    paths = (f.path for f in reversed(ctx.entry.frames))
    return package_of(next((p for p in paths if not any(word in p for word in _NO_IMPORTER)), ""))


def caller_of(ctx: MatchContext) -> str:
    """The distribution whose code asked vLLM for what it lacks. Empty for the user's own script.

    It is `vllm` where vLLM asked itself, but not where it only passed a question or a keyword on.
    """
    frames = [f for f in ctx.entry.frames if not any(word in f.path for word in _NO_IMPORTER)]
    while frames and _passes_it_on(frames[-1], ctx.entry.exception):
        frames.pop()
    return distribution_at(ctx, frames[-1].path if frames else "")


def distribution_at(ctx: MatchContext, path: str) -> str:
    """The distribution that a file belongs to. Empty for the user's own script."""
    if package_of(path) == "vllm":
        return "vllm"
    installed, folders = re.match(rf"{_INSTALLED}(\w+)", path), path.split("/")[:-1]
    owners = ctx.snapshot.log.owners if ctx.snapshot.log else {}
    packages = installed_if_known(ctx.snapshot)
    editable = {top for top, name in owners.items() if packages[name].origin == "editable"}
    # A trainer or a plugin is often run from its own checkout.
    known = (folder for folder in folders if folder in CALLERS or folder in editable)
    plugins = (
        b for a, b in pairwise(folders) if b[:5] == "vllm_" and normalized(a) == normalized(b)
    )
    top = installed[1] if installed else next(chain(known, plugins), "")
    return owners.get(top) or CALLERS.get(top) or normalized(top)


def _passes_it_on(frame: Frame, exception: str | None) -> bool:
    is_wrapper = frame.function in ("inner", "__getattr__") or (
        exception == "TypeError" and frame.path.endswith("vllm/entrypoints/llm.py")
    )
    return is_wrapper and package_of(frame.path) == "vllm"


def site_folders_of(ctx: MatchContext) -> frozenset[str]:
    """The `site-packages` folders that an error's traceback goes through."""
    found = (re.match(_INSTALLED, frame.path) for frame in ctx.entry.frames)
    return frozenset(site[0] for site in found if site)


def is_installed_vllm(path: str) -> bool:
    return bool(re.match(rf"{_INSTALLED}vllm/", path))


def checkout_of(path: str) -> str | None:
    """The folder that holds this file's `vllm` package, if that is not an installed one."""
    found = re.match(_IN_VLLM, path)
    is_whole = found and re.match(r"(?:\w:|~)?/", path) and "..." not in path
    return (found[1] or "/") if found and is_whole and "-packages" not in path else None


def is_on_windows(ctx: MatchContext) -> bool:
    host = ctx.snapshot.host.value
    by_path = any(re.match(r"[A-Za-z]:/", frame.path) for frame in ctx.log.frames)
    return by_path or bool(host and host.platform == "win32") or ctx.log.has("win_amd64")
