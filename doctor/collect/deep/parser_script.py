"""Ask vLLM's real parser, in a `Session`. vLLM is stopped before it starts a server."""

import argparse
import runpy
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_parse = argparse.ArgumentParser.parse_args
_REGISTRIES = {
    "architectures": ("vllm.model_executor.models.registry", "ModelRegistry"),
    "quantizations": ("vllm.model_executor.layers.quantization", "QUANTIZATION_METHODS"),
    "reasoning_parsers": ("reasoning", "ReasoningParserManager"),
    "tool_parsers": ("tool_parsers", "ToolParserManager"),
    "cache_dtypes": ("config.cache", "KV_CACHE_DTYPES"),
}


class Rejected(BaseException):
    """The parser refuses the arguments. It is no `Exception`, which vLLM might catch."""


class Parsed(BaseException):
    """Carries the answer out of vLLM's `main`."""


def reject(_: argparse.ArgumentParser, message: str) -> "NoReturn":
    raise Rejected(message)


def _flags(parser: argparse.ArgumentParser) -> "list[dict[str, Any]]":
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            return _flags(action.choices["serve"])
    found: "list[dict[str, Any]]" = []
    for action in parser._actions:
        names = [n for n, a in parser._option_string_actions.items() if a is action]
        is_pair = any(c.__name__ == "BooleanOptionalAction" for c in type(action).__mro__)
        negative = getattr(action, "negative_option_strings", None) or [
            name for name in names if is_pair and name.startswith("--no-")
        ]
        found.append(
            {
                "names": [name for name in names if name not in negative] or [action.dest],
                "negations": [name for name in names if name in negative],
                "takes": 1 if action.nargs is None else action.nargs,
                "choices": sorted(str(c) for c in action.choices or () if str(c) != "None"),
            }
        )
    return [flag for flag in found if "--help" not in flag["names"]]


def _registered(key: str) -> "list[str]":
    ending, name = _REGISTRIES[key]
    for path, module in list(sys.modules.items()):
        if path.startswith("vllm.") and ending in path and name in vars(module):
            registry = vars(module)[name]
            for way in ("get_supported_archs", "list_registered", key):
                if hasattr(registry, way):
                    names = getattr(registry, way)
                    return sorted(map(str, names() if callable(names) else names))
            return sorted(map(str, registry))
    return []


def answer(parser: argparse.ArgumentParser, rejection: "str | None") -> "dict[str, Any]":
    lists = {key: _registered(key) for key in _REGISTRIES}
    return {"flags": _flags(parser), "rejection": rejection and rejection[:2000], **lists}


def _parse_and_stop(
    parser: argparse.ArgumentParser, args: "Any" = None, _: "Any" = None
) -> "NoReturn":
    try:
        _parse(parser, args)
    except (Rejected, Exception) as error:
        raise Parsed(answer(parser, str(error))) from None
    raise Parsed(answer(parser, None))


def ask(entry: str, arguments: "list[str]") -> "Any":
    """Return the flags, the registries and any rejection. `entry` is `serve` or `module`."""
    for name, hook in (("parse_args", _parse_and_stop), ("error", reject)):
        setattr(argparse.ArgumentParser, name, hook)
    if entry == "serve":
        module, sys.argv[1:] = "vllm.entrypoints.cli.main", ["serve", *arguments]
    else:
        module, sys.argv[1:] = "vllm.entrypoints.openai.api_server", arguments
        # Unlike a console script, `python -m` imports from the working directory.
        if not getattr(sys.flags, "safe_path", False):
            sys.path.insert(0, "")
    try:
        runpy.run_module(module, run_name="__main__")
    except Parsed as parsed:
        return parsed.args[0]
    raise RuntimeError("vLLM ended without parsing its arguments")
