"""Follow the code that builds the parser of `vllm serve`, and note each `add_argument`.

Nothing is run. What cannot be followed is `None`; if that hides a flag, it is noted as a doubt.
"""

import ast
from dataclasses import dataclass
from typing import Any, NamedTuple

from doctor.collect.capabilities.fields import Converter, Keywords, json_kind, keywords_by_field
from doctor.pysource.source import Definition
from doctor.pysource.syntax import last_name
from doctor.pysource.values import assigned, members_of, number_of
from doctor.snapshot.capabilities import Kind

_PARSER = object()
_MOST_DEPTH = 8
_CONVERTERS: dict[str, Kind] = {
    "str": "text",
    "nullable_str": "text",
    "int": "int",
    "float": "float",
    "loads": "json",
    "human_readable_int": "size",
    "human_readable_int_or_auto": "size-or-auto",
    "union_dict_and_str": "json-or-text",
}
# It changes nothing on CUDA. A platform from a plugin is a doubt of its own.
_HOOK = "pre_register_and_update"


class Declared(NamedTuple):
    """One call of `add_argument`."""

    names: list[str]
    keywords: Keywords
    depth: int
    """How many calls away from the `serve` command's own code."""


class Trace:
    """The flags that the function `start` declares, and what in it could not be followed."""

    def __init__(self, start: Definition) -> None:
        self.declared: list[Declared] = []
        self.doubts: list[str] = []
        _Call(self, start, {}, None, 0).run()


@dataclass
class _Call:
    """One call of a function, with its local `names` and the class that it was called on."""

    trace: Trace
    function: Definition
    names: dict[str, Any]
    owner: Definition | None
    depth: int
    result: Any = None

    def run(self) -> Any:
        node = self.function.node
        if not isinstance(node, ast.FunctionDef) or self.depth > _MOST_DEPTH:
            return self._doubt(self.function.name)
        self._block(node.body)
        return self.result

    def _doubt(self, what: str) -> Any:
        self.trace.doubts.append(what)

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    self._assign(target, self._value(value))
                case ast.AugAssign(target):
                    self._assign(target, None)
                case ast.Delete([ast.Subscript(table, ast.Constant(key))]):
                    if isinstance(found := self._value(table), dict):
                        found.pop(key, None)
                case ast.Expr(value):
                    self._value(value)
                case ast.Return(ast.expr() as value):
                    self.result = self._value(value)
                case ast.If(body=body, orelse=other) | ast.Try(body=body, orelse=other):
                    self._block([*body, *other])
                case ast.FunctionDef(name):
                    self.names[name] = Definition(self.function.module, name, statement)
                case ast.For():
                    self._loop(statement)
                case ast.ImportFrom(names=aliases):
                    for name in (alias.asname or alias.name for alias in aliases):
                        self.names[name] = self.function.module.imported(statement, name).value
                case _ if "add_argument" in ast.unparse(statement):
                    self._doubt(self.function.name)

    def _loop(self, loop: ast.For) -> None:
        items = self._value(loop.iter)
        if isinstance(loop.iter, (ast.List, ast.Tuple)):
            items = [self._value(item) for item in loop.iter.elts]
        for item in items if isinstance(items, list) else [None]:
            self._assign(loop.target, item)
            self._block(loop.body)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = value
            case ast.Subscript(table, ast.Constant(key)):
                if isinstance(found := self._value(table), dict):
                    found[key] = value
            case ast.Tuple(parts):
                for position, part in enumerate(parts):
                    self._assign(
                        part, value[position] if isinstance(value, (list, tuple)) else None
                    )

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Starred(inner) | ast.FormattedValue(inner):
                return self._value(inner)
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Subscript(table, ast.Constant(key)):
                return found.get(key) if isinstance(found := self._value(table), dict) else None
            case ast.Dict(keys, values):
                return self._merged(
                    list(zip((k and self._value(k) for k in keys), values, strict=True))
                )
            case ast.JoinedStr(parts):
                texts = [self._value(part) for part in parts]
                return "".join(texts) if all(isinstance(text, str) for text in texts) else None
            case ast.Tuple(items) if members_of(node, self.function.module) is None:
                return tuple(map(self._value, items))
            case ast.Call():
                return self._call(node)
        return self._constant(node)

    def _constant(self, node: ast.expr) -> Any:
        name = last_name(node)
        if name in _CONVERTERS:
            return Converter(_CONVERTERS[name], name == "nullable_str")
        if name.endswith(("Action", "Boolean")):
            return name
        found = self.function.module.find(node.id) if isinstance(node, ast.Name) else None
        if found and isinstance(found.node, (ast.ClassDef, ast.FunctionDef)):
            return found
        if isinstance(value := assigned(found), ast.Constant):
            return value.value
        members = members_of(node, self.function.module)
        return number_of(node, self.function.module) if members is None else members

    def _merged(self, pairs: list[tuple[Any, ast.expr]]) -> Keywords:
        """A pair without a key is a `**table`."""
        merged: Keywords = {}
        for key, node in pairs:
            value = None if key in ("help", "metavar") else self._value(node)
            if key is not None:
                merged[key] = value
            elif isinstance(value, dict):
                merged |= value
            else:
                # Not even the number of values is known then, nor whether there is a negation.
                merged |= {"nargs": "*", "type": None}
                self._doubt(ast.unparse(node))
        return merged

    def _call(self, call: ast.Call) -> Any:
        name = last_name(call.func)
        if name in ("add_parser", "add_argument_group", "add_mutually_exclusive_group"):
            return _PARSER
        if name == "add_argument":
            return self._declare(call)
        arguments = [self._value(argument) for argument in call.args]
        function, owner = self._callee(call.func)
        if name in ("optional_type", "parse_type") and function:
            inner = arguments[0].kind if isinstance(arguments[0], Converter) else "other"
            kind = json_kind(function.module) if inner == "json" else inner
            return Converter(kind, name == "optional_type")
        if name == "get_kwargs" and function and isinstance(arguments[0], Definition):
            return keywords_by_field(arguments[0], function)
        if function and any(a is _PARSER or isinstance(a, dict) for a in arguments):
            return self._follow(function, owner, arguments)
        if _PARSER in (*arguments, *(self._value(k.value) for k in call.keywords)):
            return None if name == _HOOK else self._doubt(name)
        if isinstance(call.func, ast.Attribute):
            return _method(self._value(call.func.value), name, arguments)
        return members_of(call, self.function.module)

    def _callee(self, node: ast.expr) -> tuple[Definition | None, Definition | None]:
        """The function, and the class that it is called on."""
        if not isinstance(node, ast.Attribute):
            found = self._value(node)
            return (found if isinstance(found, Definition) else None), None
        is_super = isinstance(node.value, ast.Call) and last_name(node.value) == "super"
        owner = self.owner if is_super else self._value(node.value)
        if not isinstance(owner, Definition):
            return None, None
        return owner.member(node.attr, inherited_only=is_super), owner

    def _follow(self, function: Definition, owner: Definition | None, arguments: list[Any]) -> Any:
        node = function.node
        names = [a.arg for a in node.args.args] if isinstance(node, ast.FunctionDef) else []
        values = [owner, *arguments] if names[:1] == ["cls"] else arguments
        given = dict(zip(names, values, strict=False))
        return _Call(self.trace, function, given, owner, self.depth + 1).run()

    def _declare(self, call: ast.Call) -> Any:
        names: list[Any] = []
        for argument in call.args:
            value = self._value(argument)
            names += value if isinstance(value, list) else [value]
        if not names or not all(isinstance(name, str) for name in names):
            return self._doubt(self.function.name)
        tables_first = sorted(call.keywords, key=lambda keyword: keyword.arg is not None)
        keywords = self._merged([(keyword.arg, keyword.value) for keyword in tables_first])
        return self.trace.declared.append(Declared(names, keywords, self.depth))


def _method(target: Any, name: str, arguments: list[Any]) -> Any:
    """The few that vLLM calls on its tables and texts."""
    match target, name, arguments:
        case dict(), "items", []:
            return list(target.items())
        case dict(), "pop", [str(key), *rest]:
            return target.pop(key, *(rest or [None]))
        case str(), "replace", [str(old), str(new)]:
            return target.replace(old, new)
        case list(), "remove", [item] if item in target:
            target.remove(item)
        case list(), "append", [str(item)]:
            target.append(item)
        case list(), "append" | "extend" | "insert", _:
            # With members that are not known, the list can no longer refuse anything.
            target.clear()
    return None
