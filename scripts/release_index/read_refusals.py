"""Read one release's `raise` and `assert` statements."""

import ast
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from doctor.data.release_index.refusals import FIELD, Site, code_key
from doctor.pysource.source import Package
from doctor.pysource.syntax import last_name
from release_index.conditions import Condition, Surroundings, options_in, subject_of

_LEFT_OUT = ("third_party/", "benchmarks/")
_OF_OPTIONS = re.compile(r"config(?:\.py|/)|engine/arg_utils|entrypoints/.*cli|platforms/")
_FIELDS = re.compile(r"\{[^{}]*\}|%[sdrf]")
_LONGEST_TEMPLATE, _MOST_STEPS = 160, 2


class Statement(NamedTuple):
    template: str
    """Empty if it has no message of its own."""
    code_key: str
    check: int
    """A hash of its function's full name and its condition, which outlast a change of words."""
    site: Site


class _File(NamedTuple):
    module: str
    lines: list[str]
    flags: Collection[str]


def read_refusals(root: Path, vllm: Package, flags: Collection[str]) -> Iterator[Statement]:
    for path in sorted(root.glob("vllm/**/*.py")):
        module = path.relative_to(root / "vllm").as_posix()
        source = vllm.module(f"vllm/{module}"[:-3].removesuffix("/__init__").replace("/", "."))
        if not module.startswith(_LEFT_OUT) and (tree := source.tree.value):
            yield from statements_in(tree, module, source.text, flags)


def statements_in(
    tree: ast.Module, module: str, text: str, flags: Collection[str]
) -> Iterator[Statement]:
    return _in_scope(tree, "", "<module>", _File(module, text.split("\n"), flags))


def _in_scope(
    scope: ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef,
    cls: str,
    function: str,
    file: _File,
) -> Iterator[Statement]:
    steps = list(_guarded(scope.body, []))
    own_flag = "-" + re.sub(r"(?<![A-Z])(?=[A-Z])|(?=[A-Z][a-z])", "-", cls).lower()
    around = Surroundings(
        file.flags,
        bool(_OF_OPTIONS.match(file.module)),
        own_flag if cls.endswith("Config") and own_flag in file.flags else "",
        _assigned_once([node for node, _ in steps]),
    )
    latest: dict[str, ast.expr] = {}
    for node, conditions in steps:
        match node:
            case ast.ClassDef():
                yield from _in_scope(node, node.name, node.name, file)
                continue
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield from _in_scope(node, cls, node.name, file)
                continue
            case ast.Assign([ast.Name(name)], value):
                latest[name] = value
                continue
            case ast.Assert(test, message):
                exception, conditions = "AssertionError", [(test, False), *conditions]
            case ast.Raise(ast.Call(raised, arguments)):
                exception, message = last_name(raised), next(iter(arguments), None)
            case ast.Raise(ast.Name(exception)) if exception[0].isupper():
                message = None
            case _:
                continue
        template = _tidy(_template(message, latest, _MOST_STEPS)) if message else ""
        options, subject = options_in(conditions, around), subject_of(conditions, around)
        if isinstance(node, ast.Assert) and not around.holds_options:
            # Such as `assert speculative_config is not None`, in code that runs only with it.
            options = {option: test for option, test in options.items() if test != "off"}
        check = [cls, function, *(ast.dump(test) for test, _ in conditions[:1])]
        yield Statement(
            template,
            code_key(file.module, function, file.lines[node.lineno - 1]),
            zlib.crc32(" ".join(check).encode()),
            Site(file.module, function, exception, options, subject),
        )


def _guarded(
    body: list[ast.stmt], outer: list[Condition]
) -> Iterator[tuple[ast.stmt, list[Condition]]]:
    """Each statement of one scope, with the conditions under which it runs, innermost first."""
    for node in body:
        if isinstance(node, ast.If):
            yield from _guarded(node.body, [(node.test, True), *outer])
            # The earlier tests of an `elif` only say what the launch is not.
            is_elif = len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If)
            yield from _guarded(node.orelse, outer if is_elif else [(node.test, False), *outer])
            if len(node.body) == 1 and isinstance(node.body[0], ast.Return):
                outer = [*outer, (node.test, False)]
        elif isinstance(node, ast.For | ast.AsyncFor | ast.While | ast.With | ast.AsyncWith):
            yield from _guarded(node.body + getattr(node, "orelse", []), outer)
        elif isinstance(node, ast.Try):
            handling = [step for handler in node.handlers for step in handler.body]
            yield from _guarded(node.body + handling + node.orelse + node.finalbody, outer)
        elif isinstance(node, ast.Match):
            yield from _guarded([step for case in node.cases for step in case.body], outer)
        else:
            yield node, outer


def _assigned_once(steps: list[ast.stmt]) -> dict[str, ast.expr]:
    pairs = [
        (target.id, node.value)
        for node in steps
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name)
    ]
    counts = Counter(name for name, _ in pairs)
    return {name: value for name, value in pairs if counts[name] == 1}


def _template(node: ast.expr, assigned: Mapping[str, ast.expr], steps: int) -> str:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(_template(part, {}, 0) for part in parts)
        case ast.BinOp(left, ast.Add(), right):
            return _template(left, assigned, steps) + _template(right, assigned, steps)
        case ast.BinOp(form, ast.Mod()) | ast.Call(ast.Attribute(form, "format")):
            return _FIELDS.sub(FIELD, _template(form, assigned, steps))
        case ast.Name(name) if steps and name in assigned:
            return _template(assigned[name], assigned, steps - 1)
    return FIELD


def _tidy(template: str) -> str:
    """The start of a message is enough to know it by."""
    template = re.sub(f"{FIELD}+", FIELD, " ".join(template.split()))[:_LONGEST_TEMPLATE]
    return template if re.search("[A-Za-z]{3}", template) else ""
