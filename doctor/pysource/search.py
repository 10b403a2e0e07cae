"""Search a package's syntax trees for a `CodePattern`, whatever the formatting and comments."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from doctor.data.code_pattern import CodePattern
from doctor.pysource.source import Module, Package


def search(package: Package, patterns: Mapping[str, CodePattern]) -> dict[str, bool]:
    """Return whether the package has each pattern, leaving out those for which that is unknown."""
    answers = {name: contains(package, pattern) for name, pattern in patterns.items()}
    return {name: answer for name, answer in answers.items() if answer is not None}


def contains(package: Package, pattern: CodePattern) -> bool | None:
    """Whether the package has the pattern. None if that depends on a module that does not parse."""
    answers = [_in_module(package.module(name), pattern) for name in pattern.modules]
    return any(answers) or (None if None in answers else False)


def _in_module(module: Module, pattern: CodePattern) -> bool | None:
    if not _may_contain(module.text, pattern.code):
        return False
    if (tree := module.tree.value) is None:
        return None
    [statement] = ast.parse(pattern.code).body
    wanted = statement.value if isinstance(statement, ast.Expr) else statement
    if pattern.top_level:
        tried = (s for block in tree.body if isinstance(block, ast.Try) for s in block.body)
        return any(_matches(wanted, node) for node in (*tree.body, *tried))
    longest = max(re.findall(r"\w+", pattern.code), key=len)
    lines = [n for n, line in enumerate(module.text.split("\n"), 1) if longest in line]
    return any(_matches(wanted, node) for node in _nodes_on(lines, tree.body))


def _may_contain(source: str, code: str) -> bool:
    """Whether the source has each of the code's dotted names and starts of calls.

    Parsing is the costly part, and most modules are ruled out without it.
    """
    pieces = map(re.escape, re.findall(r"\w+(?:[.(]\w+)*", code))
    # A line may break, after a comment, where a call opens.
    return all(re.search(piece.replace(r"\(", r"\((?:\s|#.*\n)*"), source) for piece in pieces)


def _nodes_on(lines: list[int], roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Walk the trees, but for the statements that cover none of these lines."""
    for node in roots:
        if isinstance(node, ast.stmt):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            if not any(first <= line <= (node.end_lineno or first) for line in lines):
                continue
        yield node
        yield from _nodes_on(lines, ast.iter_child_nodes(node))


def _matches(wanted: object, node: object) -> bool:
    match wanted:
        case None | ast.expr_context():
            return True
        case ast.Constant(value) | ast.Expr(ast.Constant(value)) if value is ...:
            return True
        case ast.Constant(str(text)):
            return any(fnmatchcase(found, text) for found in _text_of(node))
        case ast.Constant(value):
            return isinstance(node, ast.Constant) and node.value == value
        case ast.AST():
            return type(node) is type(wanted) and all(
                _matches(part, _field(node, name)) for name, part in ast.iter_fields(wanted)
            )
        case list() if isinstance(node, list):
            return all(any(_matches(part, item) for item in node) for part in wanted)
    return wanted == node


def _field(node: object, name: str) -> object:
    """A node's field. A block holds the statements that are nested in it too."""
    value = getattr(node, name)
    if name == "body" and isinstance(value, list):
        return [inner for statement in value for inner in ast.walk(statement)]
    return value


def _text_of(node: object) -> Iterator[str]:
    """Yield the text of a string, or of an f-string without its fields."""
    match node:
        case ast.Constant(str(text)):
            yield text
        case ast.JoinedStr(parts):
            yield "".join(text for part in parts for text in _text_of(part))
