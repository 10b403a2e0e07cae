"""Find the nodes on some lines of a file, each with the nodes that enclose it."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from doctor.pysource.syntax import last_name

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_LAST_LINE = attrgetter("end_lineno")


class Place(NamedTuple):
    """A node, and where it stands."""

    node: ast.AST
    field: str = ""
    """The field of the parent that holds it, such as `orelse`."""
    parent: Place | None = None

    def outward(self) -> Iterator[tuple[Place, Place]]:
        """Yield each place with its parent, from this one to the module."""
        place = self
        while place.parent:
            yield place, place.parent
            place = place.parent


class File:
    """A parsed file. A search visits only the nodes that cover a matching line."""

    def __init__(self, text: str, tree: ast.Module) -> None:
        self.text, self._tree = text, tree

    def places(self, pattern: str) -> Iterator[Place]:
        """Yield the nodes that cover a line on which `pattern` starts, the outer ones first."""
        return self._covering(found.start() for found in re.finditer(pattern, self.text))

    def mentions(self, *words: str, unless_before: str = "") -> Iterator[Place]:
        """Like `places`, for plain words. Compiling a pattern would take longer than the search."""
        starts = []
        for word in words:
            at = -1
            while (at := self.text.find(word, at + 1)) >= 0:
                before, after = (
                    self.text[at - 1 : at],
                    self.text[at + len(word) : at + len(word) + 1],
                )
                is_whole = not (
                    _is_in_a_word(before) or _is_in_a_word(word[-1]) & _is_in_a_word(after)
                )
                if is_whole and not (after and after in unless_before):
                    starts.append(at)
        return self._covering(sorted(starts))

    @cached_property
    def definitions(self) -> dict[str, list[Place]]:
        """The functions and the assignments in any scope, by the last part of their name."""
        found: dict[str, list[Place]] = {}
        blocks = [Place(self._tree)]
        for block in blocks:
            for field in _BLOCKS:
                for node in getattr(block.node, field, ()):
                    kind = type(node)
                    if kind is ast.Assign or kind is ast.AnnAssign:
                        name = last_name(node.targets[0] if kind is ast.Assign else node.target)
                        found.setdefault(name, []).append(Place(node, field, block))
                    elif hasattr(node, "body") or kind is ast.Match:
                        blocks.append(Place(node, field, block))
                        if kind is ast.FunctionDef:
                            found.setdefault(node.name, []).append(blocks[-1])
        return found

    def _covering(self, starts: Iterable[int]) -> Iterator[Place]:
        lines, line, last = [], 1, 0
        for start in starts:
            line, last = line + self.text.count("\n", last, start), start
            lines.append(line)
        pending = [Place(self._tree)] if lines else []
        while pending:
            yield (place := pending.pop())
            pending += reversed(list(_children_on(lines, place)))


def _is_in_a_word(character: str) -> bool:
    return character.isalnum() or character == "_"


def _near(lines: list[int], block: list[ast.AST]) -> list[ast.AST]:
    """The statements of a long block that may cover the lines. Several can share one."""
    found: set[int] = set()
    for line in lines:
        first, last = (
            search(block, line, key=_LAST_LINE) for search in (bisect_left, bisect_right)
        )
        found.update(range(first, min(last + 1, len(block))))
    return [block[at] for at in sorted(found)]


def _children_on(lines: list[int], place: Place) -> Iterator[Place]:
    for field, value in ast.iter_fields(place.node):
        children = value if isinstance(value, list) else [value]
        if field == "body" and len(children) > len(lines):
            children = _near(lines, children)
        for child in children:
            if isinstance(child, (ast.stmt, ast.expr, ast.excepthandler)):
                decorators = getattr(child, "decorator_list", None)
                at = bisect_left(lines, decorators[0].lineno if decorators else child.lineno)
                if at == len(lines) or lines[at] > (child.end_lineno or child.lineno):
                    continue
            elif not isinstance(child, ast.AST) or not child._fields:
                continue
            yield Place(child, field, place)
