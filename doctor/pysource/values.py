"""The constants in vLLM's source: lists, literal types, enums and the keys of tables."""

import ast
from typing import Any

from doctor.pysource.source import Definition, Module
from doctor.pysource.syntax import last_name, nodes


def assigned(definition: Definition | None) -> ast.expr | None:
    """Return the expression that is assigned to a name, if the name was found."""
    return definition.value if definition else None


def members_of(node: ast.expr | None, module: Module) -> list[Any] | None:
    """Return the constants that a collection holds, or None unless all of them are known."""
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return _joined([_item(item, module) for item in items])
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            return _joined([_item(k, module) if k else members_of(v, module) for k, v in pairs])
        case ast.BinOp(left, ast.Add(), right):
            return _joined([members_of(left, module), members_of(right, module)])
        case ast.Subscript(slice=inner) if last_name(node) == "Literal":
            parts = subscripts(inner)
            return _joined([_item(part, module) or members_of(part, module) for part in parts])
        case ast.Call(args=[inner]) if last_name(node) in ("get_args", "list", "sorted", "tuple"):
            return members_of(inner, module)
        case ast.ListComp(ast.Attribute(attr="value"), [ast.comprehension(iter=enum, ifs=[])]):
            return members_of(enum, module)
        case ast.Name(name) if found := module.find(name):
            if found.is_class:
                fields = map(assigned, found.members())
                return [v.value for v in fields if isinstance(v, ast.Constant)] or None
            return members_of(assigned(found), found.module)
    return None


def number_of(node: ast.expr | None, module: Module) -> float | None:
    """Return the number that a constant, a `Field(default=...)` or a class attribute holds."""
    match node:
        case ast.Constant(int() | float() as value) if not isinstance(value, bool):
            return value
        case ast.Call(keywords=keywords):
            return number_of(next((k.value for k in keywords if k.arg == "default"), None), module)
        case ast.Attribute(ast.Name(owner), name) if (cls := module.find(owner)) and cls.is_class:
            member = cls.member(name)
            return number_of(assigned(member), member.module) if member else None
    return None


def returned(function: Definition | None) -> list[ast.expr]:
    """Return the expression of each `return` in a function."""
    return (
        [node.value for node in nodes(function.node, ast.Return) if node.value] if function else []
    )


def subscripts(node: ast.expr) -> list[ast.expr]:
    """Return `a` and `b` for the slice of `Union[a, b]`."""
    return node.elts if isinstance(node, ast.Tuple) else [node]


def _item(node: ast.expr, module: Module) -> list[Any] | None:
    if isinstance(node, ast.Starred):
        return members_of(node.value, module)
    if isinstance(node, ast.Name) and (found := module.find(node.id)):
        node = assigned(found) or node
    return [node.value] if isinstance(node, ast.Constant) else None


def _joined(parts: list[list[Any] | None]) -> list[Any] | None:
    return None if None in parts else [item for part in parts for item in part or ()]
