"""Really try imports, attributes and keywords, on the interpreter of a real vLLM.

usage: python api_oracle.py NEEDS ANSWERS

A need is `[kind, owner, name]`. Its answer is `works`, what is lacking, or another error.
"""

import importlib
import inspect
import json
import sys
import types

CLASSES_IN = ("vllm", "vllm.sampling_params", "vllm.lora.request")


def try_import(module, name):
    try:
        exec(f"from {module} import {name}" if name else f"import {module}", {})
    except ModuleNotFoundError as error:
        if f"{module}.".startswith(f"{error.name}."):
            return "module"
        raise
    except ImportError as error:
        if str(error).startswith(f"cannot import name {name!r} from {module!r}"):
            return "name"
        raise
    return "works"


def try_attribute(owner, name):
    parent, _, last = owner.rpartition(".")
    scope = {}
    exec(f"from {parent} import {last} as it" if parent else f"import {owner} as it", scope)
    if hasattr(scope["it"], name) or not isinstance(scope["it"], types.ModuleType):
        return "works"
    return "works" if try_import(owner, name) == "works" else "name"


def try_keyword(owner, name):
    called, _, method = owner.partition(".")
    modules = map(importlib.import_module, CLASSES_IN)
    classes = [getattr(module, called) for module in modules if hasattr(module, called)]
    if not classes:
        # Its import is the fault.
        return "works"
    cls = classes[0]
    try:
        if method:
            inspect.signature(getattr(cls, method)).bind_partial(**{name: None})
        else:
            # With no model to load, an engine stops soon after it has taken its keywords.
            cls(**{**({"model": "/nonexistent"} if called == "LLM" else {}), name: None})
    except Exception as error:
        if f"nexpected keyword argument {name!r}" in str(error):
            return "keyword"
    return "works"


def answer(kind, owner, name):
    try:
        return globals()[f"try_{kind}"](owner, name)
    except Exception as error:
        return f"other: {error!r}"


if __name__ == "__main__":
    with open(sys.argv[1]) as needs, open(sys.argv[2], "w") as answers:
        json.dump([answer(*need) for need in json.load(needs)], answers)
