"""The constants in vLLM's source: lists, literal types, enums and the keys of tables."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from doctor.pysource.source import Definition, Module


def assigned(definition: Definition | None) -> ast.expr | None:
    node = None if definition is None or definition.is_class else definition.node
    return node.value if isinstance(node, (ast.Assign, ast.AnnAssign)) else None


def last_name(node: ast.expr) -> str:
    """`Literal`, of `typing.Literal[1]`; `loads`, of `json.loads(text)`."""
    while isinstance(node, (ast.Subscript, ast.Call)):
        node = node.value if isinstance(node, ast.Subscript) else node.func
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def members_of(node: ast.expr | None, module: Module) -> list[Any] | None:
    """The constants that a collection holds. None unless all of them are known."""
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
    match node:
        case ast.Constant(int() | float() as value) if not isinstance(value, bool):
            return value
        case ast.Call(keywords=keywords):
            return number_of(next((k.value for k in keywords if k.arg == "default"), None), module)
        case ast.Attribute(ast.Name(owner), name) if (cls := module.find(owner)) and cls.is_class:
            member = cls.member(name)
            return number_of(assigned(member), member.module) if member else None
    return None


def returned(function: Definition | None) -> Iterator[ast.expr]:
    node = function.node if function else None
    return (
        n.value for n in (ast.walk(node) if node else ()) if isinstance(n, ast.Return) and n.value
    )


def subscripts(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]


def _item(node: ast.expr, module: Module) -> list[Any] | None:
    if isinstance(node, ast.Starred):
        return members_of(node.value, module)
    if isinstance(node, ast.Name) and (found := module.find(node.id)):
        node = assigned(found) or node
    return [node.value] if isinstance(node, ast.Constant) else None


def _joined(parts: list[list[Any] | None]) -> list[Any] | None:
    return None if None in parts else [item for part in parts for item in part or ()]
