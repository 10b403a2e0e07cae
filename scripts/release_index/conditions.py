"""Tell which of a launch's options a condition in vLLM's source tests."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from doctor.data.release_index.refusals import Subject, Test

Condition = tuple[ast.expr, bool]
"""An expression, and whether it is true where vLLM raises."""

# What vLLM calls an option once it has been parsed.
_RENAMED = {
    "lora_config": "enable_lora",
    "cache_dtype": "kv_cache_dtype",
    "chunked_prefill_enabled": "enable_chunked_prefill",
    "tp_size": "tensor_parallel_size",
    "get_tensor_model_parallel_world_size": "tensor_parallel_size",
    "pp_size": "pipeline_parallel_size",
    "dp_size": "data_parallel_size",
    "dcp_world_size": "decode_context_parallel_size",
    "runner_type": "runner",
    "use_ray": "distributed_executor_backend",
}
# Every launch has these, or the word means something else as often.
_TOO_COMMON = ("model", "config", "device", "tokenizer", "seed")
_HOLDS_OPTIONS = re.compile(r"(?:\w*_)?args|(?!\w*(?:hf|quant|text|vision|moe)_)\w+_config")
_CAPABILITY = re.compile(r"(?i)capability|is_fa_version_supported|flash_attn_supports|\bis_sm\d")
_MOST_STEPS = 2


class Surroundings(NamedTuple):
    """What the names in one function mean."""

    flags: Collection[str]
    holds_options: bool
    """Whether `self` and the parameters are a launch's options."""
    own_flag: str
    """The flag whose JSON this class holds, such as `--speculative-config`."""
    assigned: Mapping[str, ast.expr]


def options_in(conditions: list[Condition], around: Surroundings) -> dict[str, Test]:
    """Return the flags and variables that the conditions test. The first use of each counts."""
    found: dict[str, Test] = {}
    for depth, (node, truth) in enumerate(conditions):
        for option, test in _tested(node, "on" if truth else "off", around, _MOST_STEPS):
            # Around other code, an outer condition matters only if it turns a feature on.
            if around.holds_options or not depth or test == "on":
                found.setdefault(option, test)
    return found


def subject_of(conditions: list[Condition], around: Surroundings) -> Subject:
    """Only the innermost condition is what the statement is about."""
    nodes = [node for test, _ in conditions[:1] for node in ast.walk(test)]
    names = (node.id for node in nodes if isinstance(node, ast.Name))
    nodes += [
        n for name in names if name in around.assigned for n in ast.walk(around.assigned[name])
    ]
    if any(_CAPABILITY.search(_name(node)) for node in nodes):
        return "capability"
    return "divisibility" if any(isinstance(node, ast.Mod) for node in nodes) else ""


def _tested(
    node: ast.AST, test: Test, around: Surroundings, steps: int
) -> Iterator[tuple[str, Test]]:
    parts: list[ast.AST] = []
    match node:
        case ast.UnaryOp(ast.Not(), inner) | ast.Compare(inner, [ast.Is()], [ast.Constant(None)]):
            parts, test = [inner], _negated(test)
        case ast.Compare(inner, [ast.Eq() | ast.LtE()], [ast.Constant(1)]) if _is_a_size(inner):
            parts, test = [inner], _negated(test)
        case ast.Compare(inner, [ast.IsNot()], [ast.Constant(None)]):
            parts = [inner]
        case ast.Compare(inner, [ast.Gt() | ast.NotEq()], [ast.Constant(1)]) if _is_a_size(inner):
            parts = [inner]
        case ast.BoolOp(_, values):
            parts = list(values)
        case ast.Name() | ast.Attribute() | ast.Call(ast.Name(), []) if option := _option(
            node, around
        ):
            yield option, "value" if option == around.own_flag else test
        case ast.Name(name) if steps and name in around.assigned:
            parts, steps = [around.assigned[name]], steps - 1
        case _:
            parts, test = list(ast.iter_child_nodes(node)), "value"
    for part in parts:
        yield from _tested(part, test, around, steps)


def _option(node: ast.expr, around: Surroundings) -> str | None:
    name = _name(node.func if isinstance(node, ast.Call) else node)
    holder = _name(node.value) if isinstance(node, ast.Attribute) else ""
    if holder == "envs":
        return name if name.startswith("VLLM_") else None
    if holder == "self" and around.own_flag:
        return around.own_flag
    flag = "--" + _RENAMED.get(name, name).replace("_", "-")
    if flag not in around.flags or name in _TOO_COMMON:
        return None
    if holder not in ("", "self"):
        return flag if _HOLDS_OPTIONS.fullmatch(holder) and holder != "speculative_config" else None
    # Elsewhere `dtype` or `block_size` may be any tensor's or kernel's.
    return flag if around.holds_options or flag.count("-") > 3 or name in _RENAMED else None


def _is_a_size(node: ast.expr) -> bool:
    """A parallel size of 1 is the same as none."""
    return _RENAMED.get(_name(node), _name(node)).endswith("parallel_size")


def _name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _negated(test: Test) -> Test:
    return "off" if test == "on" else "on" if test == "off" else test
