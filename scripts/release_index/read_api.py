"""Read what one release offers to code that imports it."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from doctor.data.public_classes import PUBLIC_CLASSES, TAKE_ENGINE_ARGUMENTS
from doctor.data.release_index.api import Table
from doctor.pysource.classes import attributes, keywords, methods
from doctor.pysource.exports import Exports, exports
from doctor.pysource.source import Definition, Module, Package
from doctor.pysource.syntax import strings

Scopes = dict[Table, dict[str, Exports]]

# The modules whose classes are indexed: those that trainers and scripts reach into.
_WITH_CLASSES = re.compile(
    r"vllm\.(?:config(?:\.\w+)?|engine\.\w+|entrypoints\.llm|lora\.request|outputs|sequence"
    r"|(?:sampling|pooling)_params|v1\.engine\.(?:async_llm|llm_engine)|worker\.(?:worker|model_runner)"
    r"|v1\.worker\.gpu_(?:worker|model_runner))"
)
_CLASS_NAME = re.compile(r"[A-Z]\w*[a-z]")
_NOTICE = re.compile(
    r"(\w+)[`'\"]?(?: argument| parameter| class)? (?:is|has been) (?=deprecated|renamed|moved)"
    r".{0,200}?(?:\b[Uu]se|renamed to|moved to|in favou?r of) (?:the )?[`'\"]?(?:\w+\.)*(\w+)"
)


def read_api(root: Path, vllm: Package) -> tuple[Scopes, set[tuple[str, str]]]:
    """Return the release's scopes, and each old name with the one that replaces it."""
    scopes: Scopes = defaultdict(dict)
    renamed: set[tuple[str, str]] = set()
    for module in map(vllm.module, sorted(set(_module_names(root)))):
        scopes["modules"][module.name] = exports(module)
        renamed.update(_successors(module))
        for name in exports(module).defined if _WITH_CLASSES.fullmatch(module.name) else ():
            if (cls := module.find(name)) and cls.is_class and not name.startswith("_"):
                _add_class(cls, scopes)
    for name in (*TAKE_ENGINE_ARGUMENTS, "SamplingParams"):
        if not scopes["keywords"].get(name, Exports(complete=False)).complete:
            sys.exit(f"the keywords of {name} in {root.name} could not be read")
    return scopes, renamed


def _module_names(root: Path) -> Iterator[str]:
    for path in root.glob("vllm/**/*"):
        *folders, file = path.relative_to(root).parts
        parts = [*folders, file.partition(".")[0]]
        if path.suffix in (".py", ".so") and all(map(str.isidentifier, parts)):
            parts = folders if file == "__init__.py" else parts
            yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def _add_class(cls: Definition, scopes: Scopes) -> None:
    _add(scopes["attributes"], cls.name, frozenset(attributes(cls)))
    _add(scopes["keywords"], cls.name, keywords(cls))
    for method in methods(cls) if cls.name in PUBLIC_CLASSES or "LLM" in cls.name else ():
        _add(scopes["keywords"], f"{cls.name}.{method}", keywords(cls, method))


def _add(table: dict[str, Exports], key: str, names: frozenset[str] | None) -> None:
    """Classes of one name, such as the two engines, share an entry."""
    before = table.get(key, Exports())
    table[key] = Exports(
        before.defined | (names or set()), complete=before.complete and names is not None
    )


def _successors(module: Module) -> Iterator[tuple[str, str]]:
    if (tree := module.tree.value) is None:
        return
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(old)], ast.Name(new)) if _CLASS_NAME.match(old):
                yield old, new
    for text in strings(tree) if re.search("deprecated|renamed|moved to", module.text) else ():
        yield from (pair for pair in _NOTICE.findall(" ".join(text.split())) if len(set(pair)) > 1)
