"""Parse source that may be written for a newer Python than ours, and pick nodes out of it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeVar

from doctor.snapshot.fact import NotKnown

_Node = TypeVar("_Node", bound=ast.AST)
Binding = tuple[str, ast.stmt, ast.expr | None]
"""A name, the statement that binds it, and the expression assigned to it if that is plain."""


def parse(source: str, file: str, through: str = "") -> ast.Module:
    """Parse the text of `file`. Raises `NotKnown` if this Python cannot.

    With `through`, only as much of a big file is parsed as holds every mention of that text.
    """
    if through:
        end = re.compile(r"\n(?:def |class |@)|\Z").search(source, source.rfind(through) + 1)
        # The cut may fall inside a string or after a decorator.
        with suppress(NotKnown):
            return parse(source[: end.start()] if end and through in source else "", file)
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        reason = f"{file} is damaged, or is for a newer Python than the one that runs vllm-doctor"
        raise NotKnown(reason, failed=True) from None


def bindings(body: Sequence[ast.stmt]) -> Iterator[Binding]:
    """Yield the names that a module's or a class's body binds. A later one outranks an earlier.

    Every branch counts. An `else` outranks its `if`, as it does under `if TYPE_CHECKING`, and a
    `try` outranks the fallbacks in its handlers. A star import binds the name `*`.
    """
    for node in body:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name, node, None
            case ast.Import(aliases) | ast.ImportFrom(names=aliases):
                yield from ((a.asname or a.name.partition(".")[0], node, None) for a in aliases)
            case ast.Assign(targets, value):
                for target in targets:
                    yield from _unpacked(target, node, value)
            case ast.AnnAssign(target, _, given):
                yield from _unpacked(target, node, given)
            case ast.Try(block, handlers, other, last):
                yield from bindings([*(s for h in handlers for s in h.body), *block, *other, *last])
            case ast.If():
                yield from bindings([*node.body, *node.orelse])
            case ast.With() | ast.For():
                yield from bindings(node.body)


def _unpacked(target: ast.expr, node: ast.stmt, value: ast.expr | None) -> Iterator[Binding]:
    match target:
        case ast.Name(name):
            yield name, node, value
        case ast.Starred(inner):
            yield from _unpacked(inner, node, None)
        case ast.Tuple(parts) | ast.List(parts):
            items = value.elts if isinstance(value, (ast.Tuple, ast.List)) else []
            for position, part in enumerate(parts):
                yield from _unpacked(
                    part, node, items[position] if len(items) == len(parts) else None
                )


def imported_from(node: ast.ImportFrom, package: Sequence[str]) -> list[str]:
    """Return the parts of the module that `node` imports from, where it stands in `package`."""
    above = package[: len(package) - node.level + 1] if node.level else []
    return [*above, *filter(None, (node.module or "").split("."))]


def skipped_branch(test: ast.expr) -> str:
    """Return `body` or `orelse` if that branch of an `if` is only for type checkers."""
    match test:
        case ast.UnaryOp(ast.Not(), inner) if last_name(inner) == "TYPE_CHECKING":
            return "orelse"
        case ast.BoolOp(ast.And(), parts) if "body" in map(skipped_branch, parts):
            return "body"
    return "body" if last_name(test) == "TYPE_CHECKING" else ""


def literal(tree: ast.Module, name: str) -> Any:
    """Return the literal that a module assigns to `name`, or None if it assigns no literal."""
    value = {bound: value for bound, _, value in bindings(tree.body)}.get(name)
    with suppress(ValueError, TypeError):
        return ast.literal_eval(value) if value else None
    return None


def nodes(root: ast.AST | None, kind: type[_Node]) -> list[_Node]:
    """Return every node of one kind in a tree, the outer ones first."""
    return [node for node in ast.walk(root) if isinstance(node, kind)] if root else []


def strings(root: ast.AST | None) -> set[str]:
    """Return every string constant in a tree."""
    return {node.value for node in nodes(root, ast.Constant) if isinstance(node.value, str)}


def entries(table: ast.AST | None) -> dict[str, ast.expr]:
    """Return the entries of a dictionary display that have a constant for their key."""
    pairs = zip(table.keys, table.values, strict=True) if isinstance(table, ast.Dict) else ()
    return {str(key.value): value for key, value in pairs if isinstance(key, ast.Constant)}


def string_pairs(root: ast.AST | None) -> list[tuple[str, str]]:
    """Return each two strings that are neighbours in a display or a call, in source order.

    Of an f-string, the text is given with its braces.
    """
    pairs: list[tuple[ast.expr | None, ast.expr]] = []
    for node in ast.walk(root) if root else ():
        match node:
            case ast.Dict(keys, values):
                pairs += zip(keys, values, strict=True)
            case ast.Tuple(items) | ast.List(items) | ast.Call(args=items):
                pairs += pairwise(items)
    found = [
        (first.lineno, first.col_offset, str(first.value), ast.unparse(second).lstrip("f")[1:-1])
        for first, second in pairs
        if isinstance(first, ast.Constant) and isinstance(second, (ast.Constant, ast.JoinedStr))
    ]
    return [(first, second) for *_, first, second in sorted(found)]


def last_name(node: ast.expr) -> str:
    """Return `Literal` for `typing.Literal[1]`, and `loads` for `json.loads(text)`."""
    while isinstance(node, (ast.Subscript, ast.Call)):
        node = node.value if isinstance(node, ast.Subscript) else node.func
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
