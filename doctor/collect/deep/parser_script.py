"""Ask vLLM's real parser. It runs on the examined interpreter, and starts no server.

Its arguments are `serve` or `module`, and then those of the launch.
"""

import argparse
import json
import os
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
    pass


def _reject(_: argparse.ArgumentParser, message: str) -> "NoReturn":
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
                    return sorted(names() if callable(names) else names)
            return sorted(registry)
    return []


def _answer(parser: argparse.ArgumentParser, args: "Any" = None, _: "Any" = None) -> "NoReturn":
    rejection = None
    try:
        _parse(parser, args)
    except (Rejected, Exception) as error:
        rejection = str(error)[:2000]
    lists = {key: _registered(key) for key in _REGISTRIES}
    _out.write(json.dumps({"flags": _flags(parser), "rejection": rejection, **lists}))
    _out.flush()
    os._exit(0)


if __name__ == "__main__":
    # vLLM logs to standard output.
    _out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for _name, _hook in (("parse_args", _answer), ("error", _reject)):
        setattr(argparse.ArgumentParser, _name, _hook)
    if sys.argv[1] == "serve":
        # A console script does not import from the working directory.
        sys.path[:] = [entry for entry in sys.path if entry]
        runpy.run_module("vllm.entrypoints.cli.main", run_name="__main__")
    else:
        del sys.argv[1]
        runpy.run_module("vllm.entrypoints.openai.api_server", run_name="__main__")
