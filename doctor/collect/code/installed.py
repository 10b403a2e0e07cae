"""Ask the installed vLLM's source about what some code needs."""

from collections.abc import Iterator

from msgspec.structs import replace

from doctor.data.public_classes import PUBLIC_CLASSES
from doctor.pysource.classes import keywords
from doctor.pysource.exports import has_name
from doctor.pysource.source import Package
from doctor.snapshot.code import Answer, Code, Need


def with_answers(code: Code, vllm: Package) -> Code:
    judged = [use for use in code.uses if use.is_judged]
    tried = (need for use in judged for needs in use.after for need in needs)
    needs = dict.fromkeys([*(use.need for use in judged), *tried])
    return replace(code, answers=tuple(answer for n in needs for answer in _unless_met(n, vllm)))


def _unless_met(need: Need, vllm: Package) -> Iterator[Answer]:
    if need.kind == "keyword":
        name, _, method = need.owner.partition(".")
        cls = vllm.module(PUBLIC_CLASSES[name]).find(name) or vllm.module("vllm").find(name)
        # Without the class, its import is the fault.
        if cls and (not method or cls.member(method)):
            taken = keywords(cls, method or "__init__")
            if taken is None or need.name not in taken:
                yield Answer(need, None if taken is None else "keyword")
    elif not (module := vllm.module(need.owner)).exists:
        if need.kind == "import":
            yield Answer(need, "module")
    elif (
        need.name
        and not vllm.module(str(need)).exists
        and not (found := has_name(module, need.name))
    ):
        parent, _, name = need.owner.rpartition(".")
        # A package's name can hide its submodule, and is then no module at all.
        is_hidden = need.kind == "attribute" and parent and has_name(vllm.module(parent), name)
        if not is_hidden:
            yield Answer(need, None if found is None else "name")
