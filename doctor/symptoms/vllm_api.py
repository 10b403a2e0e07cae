"""Errors about a part of vLLM's interface that is not there. The wording is Python's, and for a
keyword also msgspec's.
"""

import re
from collections.abc import Iterator

from doctor.analysis.code import meeting
from doctor.analysis.logs.context import MatchContext
from doctor.data.public_classes import PUBLIC_CLASSES
from doctor.data.release_index.api import modules_defining, scope
from doctor.snapshot.code import Need

NO_IMPORT = ("No module named 'vllm.", "from 'vllm.", "from 'vllm'")
NO_ATTRIBUTE = ("has no attribute", "No attribute named")
NO_KEYWORD = ("unexpected keyword argument",)
_MODULE = r"(vllm(?:\.\w+)*)"


def missing_import(ctx: MatchContext) -> Need | None:
    """The module or the name that an import, or an access to a module, did not find."""
    if ctx.has("partially initialized", "(unknown location)", "is not a package"):
        return None
    if module := ctx.find(r"No module named '(vllm(?:\.\w+)+)'"):
        # Python names the first package that is missing, and the code says what was wanted of it.
        code = ctx.entry.frames[-1].code if ctx.entry.frames else ""
        wanted = re.match(rf"\s*from {_MODULE} import \(?\s*(\w+)", code)
        is_that = wanted and f"{wanted[1]}.".startswith(f"{module}.")
        return (
            Need("import", wanted[1], wanted[2]) if wanted and is_that else Need("import", module)
        )
    if found := re.search(rf"import name '(\w+)' from '{_MODULE}'", ctx.text):
        return Need("import", found[2], found[1])
    pattern = rf"module '?{_MODULE}'? has no attribute '?(\w+)"
    if found := re.search(pattern, ctx.text):
        return Need("attribute", found[1], found[2])
    if found := re.search(rf"No attribute named '(\w+)' exists in {_MODULE}", ctx.text):
        return Need("attribute", found[2], found[1])
    return None


def missing_member(ctx: MatchContext) -> tuple[str, str] | None:
    """A class and an attribute that only some releases of vLLM give it."""
    found = re.search(r"'(\w+)'(?: object)? has no attribute '(\w+)'", ctx.text)
    if not (found and ctx.entry.exception and _is_about_vllm(ctx, found[1])):
        return None
    members = scope("attributes", found[1])
    return (found[1], found[2]) if members.having(found[2]) and members.lacking(found[2]) else None


def unexpected_keyword(ctx: MatchContext) -> Need | None:
    """The keyword that one of vLLM's classes or methods refused."""
    name = ctx.find(r"[Uu]nexpected keyword argument '(\w+)'")
    if not (name and ctx.entry.exception):
        return None
    owners = [owner for owner in _callees(ctx) if scope("keywords", owner).lacking(name)]
    needs = [Need("keyword", owner, name) for owner in owners]
    # A class of that name may be another project's, unless some release of vLLM had the keyword.
    return next(filter(meeting, needs), None) or next(
        (need for need in needs if need.owner.partition(".")[0] in PUBLIC_CLASSES), None
    )


def misused_class(ctx: MatchContext) -> str | None:
    """A class of vLLM's that was asked for an attribute, or built with arguments, that it lacks.

    The index has the members of only some classes, and none from before its first release.
    """
    name = ctx.find(r"'(\w+)'(?: object)? has no attribute '")
    name = name or ctx.find(r"\b([A-Z]\w+)\.\w+\(\) (?:missing \d|takes \d|got an unexpected)")
    if not (name and ctx.entry.exception and modules_defining(name)):
        return None
    is_engine = "LLM" in name and bool(scope("attributes", name).releases)
    # vLLM has its own copies of transformers' models, under the same names.
    is_a_copy = re.search(r"For[A-Z]|Model$|Config$|Processor$|Tokenizer", name)
    return name if is_engine or (_is_about_vllm(ctx, name) and not is_a_copy) else None


def _callees(ctx: MatchContext) -> Iterator[str]:
    """msgspec names no class, and neither does Python before 3.10: the calling line may."""
    if named := ctx.find(r"(\w+\.\w+)\(\) got an unexpected"):
        candidates = [named.removesuffix(".__init__")]
    elif ctx.has("() got an unexpected") and not ctx.has("__init__() got"):
        candidates = []
    else:
        code = ctx.entry.frames[-1].code if ctx.entry.frames else ""
        candidates = re.findall(r"(\w+)\(", code)
    return (name for name in candidates if _is_about_vllm(ctx, name.partition(".")[0]))


def _is_about_vllm(ctx: MatchContext, cls: str) -> bool:
    """Other projects have a `SamplingParams` or a `ModelConfig` too."""
    paths = " ".join(frame.path for frame in ctx.entry.frames)
    if re.search("sglang|tensorrt_llm|lmdeploy", paths):
        return False
    is_named_so = cls in PUBLIC_CLASSES or cls.startswith("Vllm")
    return is_named_so or ctx.within("vllm", "llm_engine") or bool(ctx.version_of("vllm"))
