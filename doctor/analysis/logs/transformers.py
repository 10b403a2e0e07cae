"""Whether an error comes of another transformers than this vLLM was made with."""

import re

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.owners import MODEL_CODE, owner_of
from doctor.analysis.releases import in_index
from doctor.data.release_index.api import is_bound, modules_defining
from doctor.data.release_index.launch import contents

_OF_AN_INTERFACE = re.compile(r"AttributeError$|^TypeError$")
_ITS_OBJECT = re.compile(
    r"\b[A-Z]\w*(?:Config|Tokenizer(?:Fast)?|TokenizersBackend|Processor(?:Fast)?|Cache)'?"
    r"(?: object)? has no attribute|(?:Processor|Tokenizer)\w*\.\w+\(\) (?:got|missing|takes)"
)
_CHANGED_CALL = re.compile(r"has no attribute|unexpected keyword|required \S+ argument|no setter")


def range_at_release(ctx: MatchContext) -> str | None:
    """The versions of transformers that the logged vLLM allows, of those that existed then."""
    release = in_index(ctx.version_of("vllm"))
    return str(contents("about", release)["transformers"]) if release else None


def breaks_an_interface(ctx: MatchContext) -> bool:
    """Whether code expects of transformers an attribute or a signature that it does not have."""
    name, text = ctx.entry.exception or "", ctx.entry.text
    if not _OF_AN_INTERFACE.search(name) or ctx.says("'NoneType'", "'dict' object", "'str' object"):
        return False
    owner = owner_of(ctx)
    if owner == "transformers" and name not in ("AttributeError", "TypeError"):
        return True
    if owner in ("transformers", MODEL_CODE) and _CHANGED_CALL.search(text):
        return True
    if not (found := _ITS_OBJECT.search(text)):
        return False
    # A checkpoint brings configuration classes of its own, and vLLM has some too.
    name = found[0].partition("'")[0].split()[0]
    return not name.endswith("Config") or (is_bound(name) and not modules_defining(name))
