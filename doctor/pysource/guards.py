"""Tell whether code is ready for a vLLM that lacks what it uses."""

import ast
import re
from collections.abc import Collection, Iterator
from functools import cached_property, lru_cache
from types import ModuleType
from typing import NamedTuple

from doctor.pysource.places import File, Place
from doctor.pysource.syntax import last_name, nodes, skipped_branch
from doctor.snapshot.code import Guard, Need

OF_EVERY_MODULE = {*dir(ModuleType), *dir(ModuleType("")), "__cached__", "__file__", "__path__"}
_Function = (ast.FunctionDef, ast.AsyncFunctionDef)
_CATCH_ALL = {"", "Exception", "BaseException"}
_CATCHES = {
    "import": {"ImportError", *_CATCH_ALL},
    "attribute": {"AttributeError", *_CATCH_ALL},
    # A handler for everything is seldom there for a keyword.
    "keyword": {"TypeError"},
}
_OF_A_VERSION = re.compile(r"(?i)(?<!con)version|(?:^|_)(?:ver|v\d+|\d+_\d+|\d{3,})(?:_|$)")
_ONLY_AVAILABLE = re.compile(
    r"(?i)_?(?:(?:is|has|have|use)_)?vllm(?:_(?:is_)?(?:avail|install)\w*)?"
)
_SIGN_OF_A_TEST = re.compile(
    r"""except|signature\(|fields\(|find_spec\(|attr\(\n|_(?:[vV](?:\d|er\b|ER\b)|\d)|["'][v<>=]*\d+\.\d"""
)
_PROBES = ("hasattr", "getattr", "signature", "fields", "find_spec")


class Protection(NamedTuple):
    """The fields of a `Use` that the code around it decides."""

    guard: Guard = ""
    after: tuple[tuple[Need, ...], ...] = ()


def needs_of(node: ast.AST) -> list[Need]:
    """Return what a statement imports from vLLM."""
    match node:
        case ast.Import(aliases):
            return [Need("import", alias.name) for alias in aliases if _is_vllm(alias.name)]
        case ast.ImportFrom(str(module), aliases, 0) if _is_vllm(module):
            names = ("" if a.name in ("*", *OF_EVERY_MODULE) else a.name for a in aliases)
            return [Need("import", module, name) for name in names]
    return []


class Guards:
    """The guards in one file. `imported` are its names for parts of vLLM."""

    def __init__(self, file: File, imported: Collection[str]) -> None:
        self._file, self._imported = file, imported
        self._stands_for_version: dict[str, bool] = {}
        self._callers: dict[tuple[str, str], Guard] = {}
        self._tests: dict[ast.AST, bool] = {}

    @cached_property
    def _may_test_version(self) -> bool:
        """Most files show by their text that they do not."""
        text = self._file.text
        probes = any(f"attr({name}" in text for name in self._imported)
        return probes or bool(_SIGN_OF_A_TEST.search(text)) or "version" in text.lower()

    def at(self, place: Place, kind: str) -> Protection:
        """Return what protects a need of this kind at this place."""
        return self._around(place, kind, _CATCHES[kind])

    def _around(self, place: Place, kind: str, catches: set[str]) -> Protection:
        guard: Guard = ""
        after = []
        for inner, outer in place.outward():
            node, caught = outer.node, _caught(inner, outer.node) if catches else set()
            if isinstance(node, ast.If) and inner.field == skipped_branch(node.test):
                return Protection("typing")
            if caught & catches:
                return Protection("fallback")
            if any(map(self._tests_version, _conditions(inner, node))):
                return Protection("version")
            if kind == "import" and "ModuleNotFoundError" in caught:
                guard = "missing-module"
            if isinstance(node, ast.Try) and inner.field in ("handlers", "orelse"):
                tried = _imported_in(node.body)
                if inner.field == "handlers" and tried:
                    after.append(tried)
                elif inner.field == "handlers" or any(need.owner != "vllm" for need in tried):
                    return Protection("fallback")
            if isinstance(node, _Function) and inner.field == "body":
                if by_callers := self._of_every_call(node.name, kind):
                    return Protection(by_callers)
                # A `try` around a definition is over by the time of the call.
                catches = set()
        return Protection(guard, tuple(after))

    def _of_every_call(self, function: str, kind: str) -> Guard:
        """The guard of a function that this file calls, and only under guards."""
        if (function, kind) not in self._callers and not function.startswith("__"):
            self._callers[function, kind] = ""
            calls = (
                place
                for place in self._file.mentions(function)
                if isinstance(place.node, (ast.Name, ast.Attribute))
                and last_name(place.node) == function
            )
            guard: Guard = ""
            for call in calls if self._file.text.count(function) > 1 else ():
                # A function that is only handed on, as a patch is, runs after the `try` is over.
                catches = _CATCHES[kind] - _CATCH_ALL if call.field == "func" else set()
                guard = self._around(call, kind, catches).guard
                if guard not in ("version", "fallback"):
                    return ""
            self._callers[function, kind] = guard
        return self._callers.get((function, kind), "")

    def _tests_version(self, test: ast.AST) -> bool:
        if not self._may_test_version:
            return False
        if test not in self._tests:
            self._tests[test] = any(map(self._is_about_version, ast.walk(test)))
        return self._tests[test]

    def _is_about_version(self, node: ast.AST) -> bool:
        match node:
            case ast.Constant(str(text)):
                return bool(re.match(r"[v<>=]*\d+\.\d", text))
            case ast.Call(function, [subject, *_]) if last_name(function) in _PROBES:
                if isinstance(subject, ast.Constant):
                    return str(subject.value).startswith("vllm.")
                return any(name.id in self._imported for name in nodes(subject, ast.Name))
            case ast.Name(name):
                return self._holds_version(name)
            case ast.Attribute(owner, name):
                is_own = isinstance(owner, ast.Name) and owner.id in ("self", "cls")
                return self._holds_version(name) if is_own else bool(_OF_A_VERSION.search(name))
        return False

    def _holds_version(self, name: str) -> bool:
        """Whether a name says so, or this file gives it a value that depends on vLLM's release."""
        if name not in self._stands_for_version:
            self._stands_for_version[name] = says_so = bool(_OF_A_VERSION.search(name))
            if not (says_so or _ONLY_AVAILABLE.fullmatch(name)):
                places = self._file.definitions.get(name, ())
                self._stands_for_version[name] = any(map(self._sets_version, places))
        return self._stands_for_version[name]

    def _sets_version(self, place: Place) -> bool:
        if isinstance(place.node, ast.FunctionDef):
            returns = nodes(place.node, ast.Return)
            return any(self._tests_version(result.value) for result in returns if result.value)
        if (value := getattr(place.node, "value", None)) is None:
            return False
        is_a_flag = isinstance(value, ast.Constant) and isinstance(value.value, bool)
        return self._is_set_by_release(place) if is_a_flag else self._tests_version(value)

    def _is_set_by_release(self, flag: Place) -> bool:
        return any(
            (isinstance(outer.node, ast.Try) and _imported_in(outer.node.body))
            or any(map(self._tests_version, _conditions(inner, outer.node)))
            for inner, outer in flag.outward()
        )


def _is_vllm(module: str) -> bool:
    return module.partition(".")[0] == "vllm"


def _imported_in(body: list[ast.stmt]) -> tuple[Need, ...]:
    return tuple(need for line in body for node in ast.walk(line) for need in needs_of(node))


def _conditions(inner: Place, outer: ast.AST) -> Iterator[ast.AST]:
    """The tests in `outer` that decide whether `inner` runs."""
    match outer:
        case ast.If(test) | ast.IfExp(test) if inner.field != "test":
            yield test
        case ast.BoolOp(values=values):
            yield from (value for value in values if value is not inner.node)
        case ast.Match(subject) if inner.field == "cases":
            yield subject
    if isinstance(statement := inner.node, ast.stmt):
        yield from (e.test for e in _exits(outer, inner.field) if e.lineno < statement.lineno)


@lru_cache(maxsize=64)
def _exits(outer: ast.AST, field: str) -> list[ast.If]:
    """The tests that leave a block early. One that raises is none: the code fails either way."""
    tests = (node for node in getattr(outer, field) if isinstance(node, ast.If))
    return [test for test in tests if isinstance(test.body[-1], (ast.Return, ast.Continue))]


def _caught(inner: Place, outer: ast.AST) -> set[str]:
    """The exceptions of `inner` after which `outer` goes on. A bare `except` is the empty name."""
    kinds: list[ast.expr | None] = []
    match outer:
        case ast.Try(handlers=handlers) if inner.field == "body" and not _only_asks_for_vllm(outer):
            kinds += (handler.type for handler in handlers if not _gives_up(handler.body[-1]))
        case ast.With(items) if inner.field == "body":
            calls = (item.context_expr for item in items)
            suppressing = (
                c for c in calls if isinstance(c, ast.Call) and last_name(c) == "suppress"
            )
            kinds += (kind for call in suppressing for kind in call.args)
    single = (
        one for kind in kinds for one in (kind.elts if isinstance(kind, ast.Tuple) else [kind])
    )
    return {last_name(kind) if kind else "" for kind in single}


def _only_asks_for_vllm(block: ast.Try) -> bool:
    """Whether it imports vLLM itself with the rest, and puts nothing in the place of any of it.

    Such a block lets the file load without vLLM. A name that it lacks fails where it is used.
    """
    if block.orelse or not all(isinstance(s, ast.Pass) for h in block.handlers for s in h.body):
        return False
    statements = (node for line in block.body for node in nodes(line, ast.stmt))
    only_imports = all(isinstance(s, (ast.Import, ast.ImportFrom, ast.If)) for s in statements)
    itself = (Need("import", "vllm"), Need("import", "vllm", "LLM"))
    return only_imports and any(need in itself for need in _imported_in(block.body))


def _gives_up(last: ast.stmt) -> bool:
    exits = isinstance(last, ast.Expr) and last_name(last.value) in ("exit", "quit")
    return exits or isinstance(last, ast.Raise)
