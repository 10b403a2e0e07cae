"""How the installed vLLM reads each `VLLM_*` variable that is set, told from its `envs.py`."""

import ast
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from doctor.analysis.variables import is_address, settings_among, unread_variable
from doctor.data.code_pattern import CodePattern
from doctor.files import if_present, read_bytes, walk
from doctor.pysource.search import contains
from doctor.pysource.source import Module, Package
from doctor.pysource.syntax import entries, last_name, nodes
from doctor.pysource.values import assigned
from doctor.snapshot.fact import Fact, NotKnown, known
from doctor.snapshot.runtime import VllmVariable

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
# In a release that does not read every variable as it starts, these modules' variables are read.
_RUN_AT_START = ("vllm.logger", "vllm.env_override", "vllm.engine.arg_utils")


def read_vllm_variables(folder: str, env: Mapping[str, str]) -> Fact[tuple[VllmVariable, ...]]:
    """Return how the vLLM in `folder` reads each `VLLM_*` variable of `env`."""
    if not (names := settings_among(env)):
        return known(())
    vllm = Package(folder)
    listed = listed_variables(vllm, names)
    unlisted = [name for name in names if name not in listed and not is_address(env[name])]
    unread = (unread_variable(name, _table(vllm)) for name in _unmentioned(unlisted, folder))
    return known((*listed.values(), *unread))


def listed_variables(vllm: Package, names: Iterable[str]) -> dict[str, VllmVariable]:
    """Return those of `names` that vLLM parses or refuses. Raises `NotKnown`."""
    envs = vllm.module("vllm.envs")
    if not (table := _table(vllm)):
        raise NotKnown("this vLLM's envs.py is not laid out as expected")
    removed = entries(assigned(envs.find("removed_environment_variables")))
    reads_all = envs.find("enable_envs_cache") is not None
    variables = {}
    for name in names:
        if refused := _refused(name, removed, vllm):
            variables[name] = refused
        elif name in table:
            at_start = reads_all or bool(contains(vllm, CodePattern(_RUN_AT_START, f"envs.{name}")))
            parsing = _parsing(name, table[name], envs)
            variables[name] = VllmVariable(name, True, read_at_start=at_start, **parsing)
    return variables


def _table(vllm: Package) -> dict[str, ast.expr]:
    return entries(assigned(vllm.module("vllm.envs").find("environment_variables")))


def _refused(name: str, removed: dict[str, ast.expr], vllm: Package) -> VllmVariable | None:
    if hint := removed.get(name):
        refusal = f"It has been removed. {hint.value if isinstance(hint, ast.Constant) else ''!s}"
        return VllmVariable(name, True, refusal=refusal)
    # `validate_environ` in 0.35.0 lets one value of a retired switch pass.
    platform = vllm.module("vllm.platforms.interface")
    for check in nodes(platform.tree.value, ast.If) if name in platform.text else ():
        match check.body[0]:
            case ast.If(ast.Compare(_, [ast.NotEq()], [ast.Constant(str(only))]), [ast.Raise()]):
                if ast.unparse(check.test) == f"env == {name!r}":
                    refusal = f"It accepts no value but {only}"
                    return VllmVariable(name, True, refusal=refusal, spared=only)
    return None


def _parsing(name: str, entry: ast.expr, envs: Module) -> dict[str, Any]:
    """The fields of a `VllmVariable` that say which values pass. Empty where that is unclear."""
    if isinstance(entry, ast.Call) and (kind := _CHOICE_PARSERS.get(last_name(entry))):
        return _choices(entry, kind)
    code = found.node if isinstance(entry, ast.Name) and (found := envs.find(entry.id)) else entry
    if _swallows_errors(code):
        return {}
    holders = {
        target.id
        for node in ast.walk(code)
        if isinstance(node, (ast.Assign, ast.NamedExpr)) and _reads(node.value, name)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    }

    def is_text(node: ast.expr) -> bool:
        node = node.value if isinstance(node, ast.NamedExpr) else node
        return _reads(node, name) or (isinstance(node, ast.Name) and node.id in holders)

    tests = list(_value_tests(code, is_text))
    if all(isinstance(test, (ast.NamedExpr, ast.Name, ast.Call)) for test in tests):
        for call in nodes(code, ast.Call):
            if (kind := _NUMBER_PARSERS.get(last_name(call))) and any(map(is_text, call.args[:1])):
                return {"parsed_as": kind, "may_be_empty": bool(tests)}
    return {}


def _value_tests(code: ast.AST, is_text: Callable[[ast.expr], bool]) -> Iterator[ast.expr]:
    """Conditions on the variable's text itself, which can keep it from being parsed."""
    for node in ast.walk(code):
        if isinstance(node, (ast.If, ast.IfExp)):
            for test in node.test.values if isinstance(node.test, ast.BoolOp) else [node.test]:
                test = test.operand if isinstance(test, ast.UnaryOp) else test
                compared = isinstance(test, ast.Compare) and is_text(test.left)
                if is_text(test) or (compared and not ast.unparse(test).endswith(" None")):
                    yield test


def _reads(node: ast.expr, name: str) -> bool:
    """Whether `node` is the text of the variable `name`, at most stripped."""
    match node:
        case ast.Call(ast.Attribute(inner, "strip"), []):
            return _reads(inner, name)
        case ast.Call(source, [ast.Constant(key), *_]) | ast.Subscript(source, ast.Constant(key)):
            return key == name and ast.unparse(source) in (
                "os.getenv",
                "os.environ.get",
                "os.environ",
            )
    return False


def _choices(call: ast.Call, kind: str) -> dict[str, Any]:
    given = dict(zip(("name", "default", "choices", "case_sensitive"), call.args, strict=False))
    given |= {keyword.arg or "": keyword.value for keyword in call.keywords}
    try:
        choices = tuple(map(str, ast.literal_eval(given["choices"])))
        exact = ast.literal_eval(given.get("case_sensitive", ast.Constant(True)))
    except (KeyError, TypeError, ValueError):
        return {}
    return {"parsed_as": kind, "choices": choices, "ignores_case": not exact}


def _swallows_errors(code: ast.AST) -> bool:
    handlers = nodes(code, ast.ExceptHandler)
    return any(not isinstance(handler.body[-1], ast.Raise) for handler in handlers)


def _unmentioned(names: list[str], folder: str) -> list[str]:
    """Some variables are read where they are used, and are not in the table."""
    left = [os.fsencode(name) for name in names]
    for parent, folders, files in walk(folder) if names else ():
        folders[:] = [name for name in folders if name != "__pycache__"]
        for file in files:
            if left and file.endswith(".py"):
                with if_present():
                    text = read_bytes(f"{parent}/{file}")
                    left = [n for n in left if n not in text or not _has_word(text, n)]
    return list(map(os.fsdecode, left))


def _has_word(text: bytes, word: bytes) -> bool:
    return bool(re.search(re.escape(word) + rb"\b", text))
