"""The names that a module has once it is imported."""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from doctor.pysource.source import Module
from doctor.pysource.syntax import bindings, last_name, nodes, skipped_branch
from doctor.pysource.values import members_of

_MAKES_NAMES = re.compile(
    r"(?m)= globals\(\)$|globals\(\)\.update|modules\[__name__\] =|setattr\(sys\.modules\[__name__"
)
_MAY_HIDE_NAMES = ("import *", "def __getattr__", "globals()", "[__name__]")


class Exports(NamedTuple):
    """The top-level names of a module. Its submodules are not among them."""

    defined: frozenset[str] = frozenset()
    imported: frozenset[str] = frozenset()
    """With those that `__getattr__` supplies."""
    complete: bool = True
    """False if it may have others, as a compiled module does."""


def has_name(module: Module, name: str) -> bool | None:
    """Whether a module has a top-level name. None if its source does not tell."""
    text = module.text
    # Most questions need no parsing, which is the costly part.
    if name in _plainly_bound(module):
        return True
    if text and name not in text and not any(sign in text for sign in _MAY_HIDE_NAMES):
        return False
    found = exports(module)
    return name in found.defined or name in found.imported or (False if found.complete else None)


@cache
def _plainly_bound(module: Module) -> set[str]:
    """The names that the statements in the first column define or import."""
    text = f"\n{module.text}"
    imports = " ".join(re.findall(r"\nfrom [\w.]+ import (\([^)#]*\)|[\w, ]+)", text))
    names = {item.split()[-1] for item in re.findall(r"\w+(?: as \w+)?", imports)}
    return names.union(*re.findall(r"\n(?:(?:class|def) (\w+)[(:]|(\w+)(?:: .+)? = )", text))


@cache
def exports(module: Module, importers: tuple[Module, ...] = ()) -> Exports:
    """Every branch counts, but for those that an import never runs."""
    if (tree := module.tree.value) is None or module in importers:
        return Exports(complete=False)
    declared = re.findall(r"(?m)^\s+global ([\w, ]+)", module.text)
    defined, imported = set(" ".join(declared).replace(",", " ").split()), set[str]()
    complete = not _MAKES_NAMES.search(module.text)
    for statement in _statements(tree.body):
        for name, node, _ in bindings([statement]):
            if isinstance(node, ast.ImportFrom) and name == "*":
                starred = _starred(module, node, importers)
                imported, complete = imported | set(starred or ()), complete and starred is not None
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                imported.add(name)
            elif isinstance(node, ast.FunctionDef) and name == "__getattr__":
                lazy = _supplied(node, module)
                imported, complete = imported | set(lazy or ()), complete and lazy is not None
            elif not (isinstance(node, ast.AnnAssign) and node.value is None):
                defined.add(name)
    # What is assigned in place of an import, as for type checkers, is only a stand-in.
    own = defined - {n for n, node, _ in bindings(tree.body) if isinstance(node, ast.ImportFrom)}
    return Exports(frozenset(own), frozenset((imported | defined) - own), complete)


def _statements(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that an import may run. A `for` and a `with` give their targets too."""
    for node in body:
        match node:
            case ast.If(test, first, second):
                skipped = "body" if "__main__" in ast.unparse(test) else skipped_branch(test)
                yield from _statements(first if skipped != "body" else [])
                yield from _statements(second if skipped != "orelse" else [])
            case ast.Try(block, handlers, other, last):
                yield from _statements([*block, *(s for h in handlers for s in h.body), *other])
                yield from _statements(last)
            case ast.For(target, value, block):
                yield from (ast.Assign([target], value), *_statements(block))
            case ast.With(items, block):
                targets = [item.optional_vars for item in items if item.optional_vars]
                yield from (ast.Assign(targets, items[0].context_expr), *_statements(block))
            case _:
                yield node


def _starred(
    module: Module, node: ast.ImportFrom, importers: tuple[Module, ...]
) -> set[str] | None:
    if (source := module.source_of(node)) is None:
        return None
    found = exports(source, (*importers, module))
    if "__all__" in found.defined:
        listed = members_of(ast.Name("__all__"), source)
        return None if listed is None or re.search(r"__all__ ?[+.]", source.text) else set(listed)
    public = {name for name in found.defined | found.imported if not name.startswith("_")}
    return public if found.complete else None


def _supplied(function: ast.FunctionDef, module: Module) -> list[str] | None:
    """The names that a module's `__getattr__` tests for or looks up, if it refuses all others."""
    asked = function.args.args[0].arg if function.args.args else ""
    names: list[str] = []
    tables: list[ast.expr] = []
    for node in ast.walk(function):
        match node:
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq()], [value]) if name == asked:
                tables.append(ast.List([value]))
            case ast.Compare(ast.Name(name), [ast.In() | ast.NotIn()], [table]) if name == asked:
                tables.append(table)
            case ast.Call(ast.Attribute(table, "get"), [ast.Name(name), *_]) if name == asked:
                tables.append(table)
            case ast.Call(ast.Name("hasattr")) | ast.Try():
                return None
            case ast.Attribute(ast.Name(name)) if name == asked:
                return None
    for table in tables:
        if (members := [] if last_name(table) == "globals" else members_of(table, module)) is None:
            return None
        names += map(str, members)
    refusals = nodes(function, ast.Raise)
    return names if tables and refusals else None
