"""Find the nodes on some lines of a file, each with the nodes that enclose it."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple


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
        lines, line, start = [], 1, 0
        for found in re.finditer(pattern, self.text):
            line, start = line + self.text.count("\n", start, found.start()), found.start()
            lines.append(line)
        pending = [Place(self._tree)] if lines else []
        while pending:
            yield (place := pending.pop())
            pending += reversed(list(_children_on(lines, place)))


def _children_on(lines: list[int], place: Place) -> Iterator[Place]:
    for field, value in ast.iter_fields(place.node):
        for child in value if isinstance(value, list) else (value,):
            if isinstance(child, (ast.stmt, ast.expr, ast.excepthandler)):
                decorators = getattr(child, "decorator_list", None)
                at = bisect_left(lines, decorators[0].lineno if decorators else child.lineno)
                if at == len(lines) or lines[at] > (child.end_lineno or child.lineno):
                    continue
            elif not isinstance(child, ast.AST) or not child._fields:
                continue
            yield Place(child, field, place)
