"""How the installed vLLM reads each `VLLM_*` variable that is set, told from its `envs.py`.

Only the entries of those variables are parsed: the whole file would take 40 ms.
"""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from doctor.files import read_bytes, read_text
from doctor.snapshot.fact import Fact, known, unknown
from doctor.snapshot.runtime import VllmVariable

# Set by this tool, by vLLM's own image, and by Kubernetes for each Service named vllm-something.
_NOT_SETTINGS = (
    r"VLLM_(?:DOCTOR|BUILD|IMAGE)_.*"
    r"|.*_SERVICE_(?:HOST|PORT)(?:_.*)?|.*_PORT_\d+_(?:TCP|UDP|SCTP)(?:_[A-Z]+)?"
)
_NUMBER_PARSERS = {
    "int": "int",
    "float": "float",
    "maybe_convert_int": "int",
    "maybe_convert_bool": "int",
}
_CHOICE_PARSERS = {
    "env_with_choices": "choice",
    "env_list_with_choices": "choices",
    "env_set_with_choices": "choices",
}
# In a release that does not read every variable as it starts, these files' variables are read.
_RUN_AT_START = ("logger.py", "env_override.py", "engine/arg_utils.py")


def read_vllm_variables(folder: str, env: Mapping[str, str]) -> Fact[tuple[VllmVariable, ...]]:
    names = [
        name
        for name in sorted(env)
        if name.startswith("VLLM_") and not re.fullmatch(_NOT_SETTINGS, name)
    ]
    if not names:
        return known(())
    source = read_text(f"{folder}/envs.py")
    entries = _table(source, "environment_variables")
    if not entries:
        return unknown("this vLLM's envs.py is not laid out as expected")
    removed = _table(source, "removed_environment_variables")
    reads_all = "def enable_envs_cache" in source
    start = "".join(read_text(f"{folder}/{file}") for file in _RUN_AT_START)
    variables, strangers = [], []
    for name in names:
        if refusal := _refusal(name, env[name], removed, folder):
            variables.append(VllmVariable(name, True, refusal=refusal))
        elif name in entries:
            at_start = reads_all or bool(re.search(rf"\benvs\.{name}\b", start))
            parsing = _parsing(name, entries[name], source)
            variables.append(VllmVariable(name, True, read_at_start=at_start, **parsing))
        elif not env[name].startswith(("tcp://", "udp://")):
            strangers.append(name)
    for name in _unmentioned(strangers, folder):
        from difflib import get_close_matches

        similar = next(iter(get_close_matches(name, entries, n=1, cutoff=0.88)), None)
        variables.append(VllmVariable(name, False, similar=similar))
    return known(tuple(variables))


def _table(source: str, name: str) -> dict[str, str]:
    """The source of each entry of a dictionary at the top level."""
    start = re.search(rf"\n{name}\b[^=\n]*= \{{\n", source)
    if not start:
        return {}
    body = source[start.end() - 1 : source.find("\n}", start.end() - 1)]
    parts = re.split(r'\n    "(\w+)":', body)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def _expression(entry: str) -> ast.expr | None:
    with suppress(SyntaxError, ValueError):
        table = ast.parse(f"{{0:{entry}\n}}", mode="eval").body
        return table.values[0] if isinstance(table, ast.Dict) else None
    return None


def _refusal(name: str, value: str, removed: dict[str, str], folder: str) -> str | None:
    if name in removed:
        hint = _expression(removed[name])
        return f"It has been removed. {hint.value if isinstance(hint, ast.Constant) else ''!s}"
    # `validate_environ` in 0.35.0 lets one value of a retired switch pass.
    only = re.search(
        rf'if env == "{re.escape(name)}":\s+if value != "(\w*)":\s+raise ',
        read_text(f"{folder}/platforms/interface.py"),
    )
    return f"It accepts no value but {only[1]}" if only and value != only[1] else None


def _parsing(name: str, entry: str, source: str) -> dict[str, Any]:
    """The fields of a `VllmVariable` that say which values pass. None where that is unclear."""
    code: ast.AST | None = _expression(entry)
    if isinstance(code, ast.Call) and (kind := _CHOICE_PARSERS.get(_called(code))):
        return _choices(code, kind)
    if isinstance(code, ast.Name):
        code = _function(code.id, source)
    if code is None or _swallows_errors(code):
        return {}
    holders = {
        target.id
        for node in ast.walk(code)
        if isinstance(node, (ast.Assign, ast.NamedExpr)) and _reads(node.value, name)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    }
    for call in ast.walk(code):
        if isinstance(call, ast.Call) and call.args and _called(call) in _NUMBER_PARSERS:
            given = call.args[0]
            if _reads(given, name) or (isinstance(given, ast.Name) and given.id in holders):
                tests = list(_value_tests(code, name, holders))
                if all(isinstance(test, (ast.NamedExpr, ast.Name, ast.Call)) for test in tests):
                    kind = _NUMBER_PARSERS[_called(call)]
                    return {"parsed_as": kind, "may_be_empty": bool(tests)}
    return {}


def _value_tests(code: ast.AST, name: str, holders: set[str]) -> Iterator[ast.expr]:
    """Conditions on the text itself, which can keep it from being parsed."""

    def is_text(node: ast.expr) -> bool:
        node = node.value if isinstance(node, ast.NamedExpr) else node
        return _reads(node, name) or (isinstance(node, ast.Name) and node.id in holders)

    for node in ast.walk(code):
        if isinstance(node, (ast.If, ast.IfExp)):
            for test in node.test.values if isinstance(node.test, ast.BoolOp) else [node.test]:
                test = test.operand if isinstance(test, ast.UnaryOp) else test
                compared = isinstance(test, ast.Compare) and is_text(test.left)
                if is_text(test) or (compared and not ast.unparse(test).endswith(" None")):
                    yield test


def _reads(node: ast.expr, name: str) -> bool:
    text = ast.unparse(node)
    return bool(
        re.fullmatch(rf"os\.(?:getenv\(|environ\.get\(|environ\[)'{name}'.*[])]", text, re.S)
        and isinstance(node, (ast.Call, ast.Subscript))
        and not re.search(r"\)\.(?!strip\(\)$)\w+\([^()]*\)$", text)
    )


def _choices(call: ast.Call, kind: str) -> dict[str, Any]:
    given = dict(zip(("name", "default", "choices", "case_sensitive"), call.args, strict=False))
    given |= {keyword.arg or "": keyword.value for keyword in call.keywords}
    try:
        choices = tuple(map(str, ast.literal_eval(given["choices"])))
        exact = ast.literal_eval(given.get("case_sensitive", ast.Constant(True)))
    except (KeyError, TypeError, ValueError):
        return {}
    return {"parsed_as": kind, "choices": choices, "ignores_case": not exact}


def _called(call: ast.Call) -> str:
    return call.func.id if isinstance(call.func, ast.Name) else ""


def _function(name: str, source: str) -> ast.AST | None:
    found = re.search(rf"\ndef {name}\(.*\n(?:[ )].*\n|\n)*", source)
    with suppress(SyntaxError):
        return ast.parse(found[0]) if found else None
    return None


def _swallows_errors(code: ast.AST) -> bool:
    handlers = (node for node in ast.walk(code) if isinstance(node, ast.ExceptHandler))
    return any(not isinstance(handler.body[-1], ast.Raise) for handler in handlers)


def _unmentioned(names: list[str], folder: str) -> list[str]:
    """Some variables are read where they are used, and are not in the table."""
    left = [os.fsencode(name) for name in names]
    for parent, folders, files in os.walk(folder) if names else ():
        folders[:] = [name for name in folders if name != "__pycache__"]
        for file in files:
            if left and file.endswith(".py"):
                with suppress(OSError):
                    text = read_bytes(f"{parent}/{file}")
                    left = [n for n in left if n not in text or not _has_word(text, n)]
    return list(map(os.fsdecode, left))


def _has_word(text: bytes, word: bytes) -> bool:
    return bool(re.search(re.escape(word) + rb"\b", text))
