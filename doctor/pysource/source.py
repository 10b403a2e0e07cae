"""Look names up in a package's source, without importing it.

A name is found, absent or unknown, as a `Fact` is. A module is parsed when a name is first looked
up in it.
"""

from __future__ import annotations

import ast
import builtins
import os
from functools import cached_property
from typing import NamedTuple

from doctor.files import is_file, list_folder, read_text
from doctor.pysource.syntax import bindings, imported_from, last_name, parse
from doctor.snapshot.fact import Fact, NotKnown, absent, known, unknown

_Trail = tuple[tuple["Module", str], ...]
"""The lookups that led to this one, by which a cycle of imports is told."""


class Definition(NamedTuple):
    """The statement that binds a name: a class, a function, an assignment or an import."""

    module: Module
    name: str
    node: ast.stmt
    value: ast.expr | None = None
    """The expression that is assigned, if any."""

    @property
    def is_class(self) -> bool:
        return isinstance(self.node, ast.ClassDef)

    def bases(self) -> list[str]:
        """Return the names of a class's direct bases."""
        return list(map(last_name, self.node.bases)) if isinstance(self.node, ast.ClassDef) else []

    def lineage(self) -> list[Definition]:
        """Return this class, and then those that it inherits from within the package."""
        found = [self]
        for cls in found:
            bases = (cls.module.find(name) for name in cls.bases())
            found += [base for base in bases if base and base.is_class and base not in found]
        return found

    def members(self) -> list[Definition]:
        """Return what a class's own body defines."""
        body = self.node.body if isinstance(self.node, ast.ClassDef) else []
        return [Definition(self.module, *binding) for binding in bindings(body)]

    def member(self, name: str, *, inherited_only: bool = False) -> Definition | None:
        """Return a class's attribute or method, which may be inherited."""
        classes = self.lineage()[1 if inherited_only else 0 :]
        return next((m for cls in classes for m in cls.members() if m.name == name), None)


class Package:
    """The source of the package in `folder`."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.unparsed: list[str] = []
        """The modules that were needed so far and could not be parsed."""
        self._modules: dict[str, Module] = {}

    def module(self, dotted: str) -> Module:
        """Return a module, which may not exist. Its name starts with the package's own."""
        if dotted not in self._modules:
            self._modules[dotted] = Module(self, dotted)
        return self._modules[dotted]


class Module:
    """One module of a `Package`."""

    def __init__(self, package: Package, name: str) -> None:
        self.package, self.name = package, name
        self._stem = os.path.join(package.folder, *name.split(".")[1:])
        self._is_package = is_file(f"{self._stem}/__init__.py")
        self._file = f"{self._stem}/__init__.py" if self._is_package else f"{self._stem}.py"
        self.text = read_text(self._file)

    @cached_property
    def tree(self) -> Fact[ast.Module]:
        """Absent if there is no such module. Unknown if it is compiled or does not parse."""
        if os.path.isfile(self._file) or os.path.isdir(self._stem):
            try:
                return known(parse(self.text, self._file))
            except NotKnown as gap:
                self.package.unparsed.append(self.name)
                return gap.as_fact()
        folder, name = os.path.split(self._stem)
        if any(
            f.startswith(f"{name}.") and f.endswith((".so", ".pyc")) for f in list_folder(folder)
        ):
            return unknown(f"{self.name} is compiled")
        return absent(f"there is no module {self.name}")

    def find(self, name: str) -> Definition | None:
        """Return what `lookup` finds, for a caller to whom absent and unknown are alike."""
        return self.lookup(name).value

    def lookup(self, name: str, trail: _Trail = ()) -> Fact[Definition]:
        """Return what `name` is at run time, following imports within the package.

        It is unknown if it comes from another package or from `__getattr__`.
        """
        if self.tree.value is None:
            return Fact(self.tree.state, reason=self.tree.reason, failed=self.tree.failed)
        missing: Fact[Definition] = absent(f"{self.name} has no {name}")
        stars = [] if hasattr(builtins, name) else self._definitions.get("*", [])
        candidates = [] if (self, name) in trail else [*stars, *self._definitions.get(name, [])]
        for found in reversed(candidates):
            if not isinstance(found.node, ast.ImportFrom):
                return known(found)
            origin = self.imported(found.node, name, (*trail, (self, name)))
            if origin.state == "unknown" and found.name == "*":
                missing = origin
            elif origin.state != "absent":
                return origin
        submodule = self.package.module(f"{self.name}.{name}")
        if os.path.isdir(self._stem) and submodule.tree.state != "absent":
            return known(Definition(submodule, name, ast.Import([ast.alias(submodule.name)])))
        if "__getattr__" in self._definitions:
            return unknown(f"{self.name} may supply {name} through __getattr__")
        return missing

    def imported(self, node: ast.ImportFrom, name: str, trail: _Trail = ()) -> Fact[Definition]:
        """Return what the import statement `node`, in this module, binds to `name`."""
        originals = {alias.asname or alias.name: alias.name for alias in node.names}
        if not (original := name if "*" in originals else originals.get(name)):
            return absent(f"{name} is not imported there")
        if (source := self.source_of(node)) is None:
            return unknown(f"{name} comes from {node.module}, which is not read")
        return source.lookup(original, trail)

    def source_of(self, node: ast.ImportFrom) -> Module | None:
        """Return the module that `node` imports from, unless that is in another package."""
        parts = self.name.split(".")
        source = imported_from(node, parts if self._is_package else parts[:-1])
        return self.package.module(".".join(source)) if source[:1] == parts[:1] else None

    @property
    def exists(self) -> bool:
        """Whether an import would find it. Nothing is parsed for that."""
        return bool(self.text) or self.tree.state != "absent"

    @cached_property
    def _definitions(self) -> dict[str, list[Definition]]:
        found: dict[str, list[Definition]] = {}
        for binding in bindings(self.tree.require().body):
            found.setdefault(binding[0], []).append(Definition(self, *binding))
        return found
