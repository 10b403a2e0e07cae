"""The keywords that a class or a method takes, and the attributes that its objects have."""

import ast
from functools import cache

from doctor.pysource.source import Definition
from doctor.pysource.syntax import last_name, nodes

_Function = (ast.FunctionDef, ast.AsyncFunctionDef)
_ADD_NO_FIELDS = {"Struct", "Generic", "ABC", "Protocol", "object"}


@cache
def keywords(cls: Definition, method: str = "__init__") -> frozenset[str] | None:
    """Return the keywords that a class or its method takes. None if it may take any."""
    lineage = cls.lineage()
    for owner in lineage:
        # Overloads come before the function itself.
        found = [member.node for member in owner.members() if member.name == method][-1:]
        if found:
            return _parameters(found[0], owner) if isinstance(found[0], _Function) else None
        if method == "__init__" and _makes_init_from_fields(owner):
            return _fields(lineage)
    return None


def methods(cls: Definition) -> set[str]:
    """Return the names of a class's public methods, inherited ones included."""
    members = (member for owner in cls.lineage() for member in owner.members())
    return {m.name for m in members if isinstance(m.node, _Function) and m.name[0] != "_"}


def attributes(cls: Definition) -> set[str]:
    """Return the members of a class and of its bases, and all that they assign on `self`."""
    found: set[str] = set()
    for owner in cls.lineage():
        found.update(member.name for member in owner.members())
        for node in nodes(owner.node, ast.Attribute):
            if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
                found.add(node.attr)
    return found


def _makes_init_from_fields(cls: Definition) -> bool:
    """pydantic's dataclasses do too, but pass over unknown keywords unless told otherwise."""
    decorators = map(last_name, getattr(cls.node, "decorator_list", ()))
    is_dataclass = "dataclass" in decorators and "pydantic.dataclasses" not in cls.module.text
    return is_dataclass or "Struct" in cls.bases()


def _fields(lineage: list[Definition]) -> frozenset[str] | None:
    bases = {name for owner in lineage for name in owner.bases()}
    if bases - {owner.name for owner in lineage} - _ADD_NO_FIELDS:
        return None
    return frozenset(
        member.name
        for owner in lineage
        for member in owner.members()
        if isinstance(member.node, ast.AnnAssign)
        and last_name(member.node.annotation) != "ClassVar"
    )


def _parameters(
    function: ast.FunctionDef | ast.AsyncFunctionDef, owner: Definition
) -> frozenset[str] | None:
    """`**kwargs` is followed into the one class that it is passed to, as `LLM` passes its own."""
    arguments = function.args
    names = {a.arg for a in (*arguments.args, *arguments.kwonlyargs)} - {"self", "cls"}
    if arguments.kwarg is None:
        return frozenset(names)
    rest, receivers = arguments.kwarg.arg, []
    for call in nodes(function, ast.Call):
        match call:
            case ast.Call(ast.Attribute(ast.Name(name), "pop"), [key, *_]) if name == rest:
                if not isinstance(key, ast.Constant):
                    return None
                names.add(str(key.value))
            case _ if any(not k.arg and ast.unparse(k.value) == rest for k in call.keywords):
                receivers.append(owner.module.find(ast.unparse(call.func)))
    receiver = receivers[0] if len(receivers) == 1 else None
    if receiver is None or not receiver.is_class or receiver == owner:
        return None
    return None if (more := keywords(receiver)) is None else frozenset(names | more)
