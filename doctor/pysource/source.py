"""Look names up in a package's source, without importing it.

Only the statements that are asked for are parsed: vLLM's configuration runs to 25,000 lines.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from doctor.files import read_text

_MOST_HOPS = 12


class Definition(NamedTuple):
    """A class, function or assignment, as text."""

    module: Module
    name: str
    text: str

    @property
    def is_class(self) -> bool:
        return self.text.lstrip().startswith("class ")

    @property
    def node(self) -> ast.stmt | None:
        return next(iter(_parsed(self.text)), None)

    def lineage(self) -> list[Definition]:
        """This class, and then those that it inherits from within the package."""
        found = [self]
        for cls in found:
            bases = (cls.module.find(name) for name in cls.bases())
            found += [base for base in bases if base and base.is_class and base not in found]
        return found

    def bases(self) -> list[str]:
        header = re.match(r"\s*class \w+\(([^)]*)\)", self.text)
        return re.findall(r"[\w.]+", header[1]) if header else []

    def members(self) -> Iterator[Definition]:
        for text in _blocks(self.text, "    "):
            if name := _defined_by(text):
                yield Definition(self.module, name, text)

    def member(self, name: str, *, inherited_only: bool = False) -> Definition | None:
        classes = self.lineage()[inherited_only:]
        return next((m for cls in classes for m in cls.members() if m.name == name), None)


class Package:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._modules: dict[str, Module] = {}

    def module(self, dotted: str) -> Module:
        """It is empty if there is no such module. The package's own name comes first."""
        if dotted not in self._modules:
            path = "/".join([self.folder, *dotted.split(".")[1:]])
            inner = read_text(f"{path}/__init__.py")
            parent = dotted if inner else dotted.rpartition(".")[0]
            self._modules[dotted] = Module(self, parent, inner or read_text(f"{path}.py"))
        return self._modules[dotted]


class Module:
    def __init__(self, package: Package, parent: str, text: str) -> None:
        self.package = package
        self.text = text
        self._parent = parent

    def find(self, name: str, hops: int = 0) -> Definition | None:
        """What `name` is at run time, here or where it is imported from."""
        statement = self._statements.get(name)
        if hops > _MOST_HOPS or (statement is None and hasattr(builtins, name)):
            return None
        if statement is None:
            stars = _parsed(self._statements.get("*", ""))
            nodes = (node for node in stars if isinstance(node, ast.ImportFrom))
            return next(filter(None, (self.imported(node, name, hops) for node in nodes)), None)
        if not statement.lstrip().startswith("from "):
            return Definition(self, name, statement)
        node = next(iter(_parsed(statement)), None)
        return self.imported(node, name, hops) if isinstance(node, ast.ImportFrom) else None

    def imported(self, node: ast.ImportFrom, name: str, hops: int = 0) -> Definition | None:
        parts = self._parent.split(".")
        above = parts[: len(parts) - node.level + 1] if node.level else []
        source = [*above, *filter(None, (node.module or "").split("."))]
        originals = {alias.asname or alias.name: alias.name for alias in node.names}
        original = name if "*" in originals else originals.get(name)
        if not original or source[:1] != parts[:1]:
            return None
        return self.package.module(".".join(source)).find(original, hops + 1)

    @cached_property
    def _statements(self) -> dict[str, str]:
        # A docstring's lines can start in any column.
        code = "".join(p if n % 2 == 0 else '""' for n, p in enumerate(self.text.split('"""')))
        found: dict[str, str] = {}
        for block in _blocks(code, ""):
            # The `else` of `if TYPE_CHECKING` comes later, and so wins, as at run time.
            nested = block.startswith(("if TYPE_CHECKING", "else:", "try:"))
            for text in _blocks(block, "    ") if nested else [block]:
                if re.match(r"from \S+ import \*", text):
                    found["*"] = f"{found.get('*', '')}{text}\n"
                elif imported := re.match(r"\s*from \S+ import ((?s:.*))", text):
                    names = re.findall(r"\w+", re.sub(r"#.*", "", imported[1]))
                    found |= dict.fromkeys(names, text)
                elif name := _defined_by(text):
                    found[name] = text
        return found


def _blocks(text: str, indent: str) -> list[str]:
    """The statements at one depth. A decorator is a block of its own."""
    return re.split(rf"\n(?={indent}[^\s)\]}}#])", text)[bool(indent) :]


def _defined_by(text: str) -> str | None:
    found = re.match(r"\s*(?:(?:class|def) (\w+)|(?!(?:else|try):)(\w+) ?(?::|=(?!=)))", text)
    return (found[1] or found[2]) if found else None


def _parsed(text: str) -> list[ast.stmt]:
    try:
        if not text.startswith(" "):
            return ast.parse(text).body
        (block,) = ast.parse(f"if 1:\n{text}").body
        return block.body if isinstance(block, ast.If) else []
    except (SyntaxError, ValueError, RecursionError):
        return []
