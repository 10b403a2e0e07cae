"""The models, quantizations and parsers that the installed vLLM knows, from its source."""

import ast
import re
from collections.abc import Iterable, Iterator

from doctor.collect.environment.callers import is_plugin
from doctor.data.flags import DTYPE_NAMES
from doctor.data.launch_traits import LAUNCH_TRAITS
from doctor.files import list_folder
from doctor.pysource.search import search
from doctor.pysource.source import Definition, Module, Package
from doctor.pysource.syntax import entries, last_name, nodes, string_pairs, strings
from doctor.pysource.values import assigned, members_of, number_of, returned
from doctor.snapshot.capabilities import Quantization, Support
from doctor.snapshot.packages import Distribution

_MODELS = "vllm.model_executor.models"
_QUANTIZATION = "vllm.model_executor.layers.quantization"
_SCHEMES = ("wNa16", "w8a8_int8", "w8a16_fp8", "w4a4_nvfp4", "w4a16_nvfp4")


def read_support(
    vllm: Package, transformers: str | None, distributions: Iterable[Distribution]
) -> Support:
    """Read the lists from vLLM's source. `transformers` is that package's folder, if installed."""
    model = (vllm.module(name) for name in ("vllm.config.model", "vllm.config"))
    return Support(
        architectures=read_architectures(vllm),
        model_types=_model_types(vllm, transformers) if transformers else (),
        not_in_float16=next(
            filter(None, (_names(m, "_FLOAT16_NOT_SUPPORTED_MODELS") for m in model)), ()
        ),
        quantizations=_quantizations(vllm.module(_QUANTIZATION)),
        schemes=dict(_schemes(vllm)),
        reasoning_parsers=reasoning_parsers(vllm),
        tool_parsers=_parsers(vllm, "tool_parsers", "tool"),
        cache_dtypes=_names(vllm.module("vllm.config.cache"), "CacheDType"),
        plugins=tuple(d.name for d in distributions if is_plugin(d)),
        traits=search(vllm, LAUNCH_TRAITS),
    )


def _names(module: Module, table: str) -> tuple[str, ...]:
    return tuple(sorted(map(str, members_of(ast.Name(table), module) or ())))


def read_architectures(vllm: Package) -> tuple[str, ...]:
    """Return the built-in architectures. Up to 0.6.2, the package itself holds their table."""
    registry, table = vllm.module(f"{_MODELS}.registry"), "_VLLM_MODELS"
    if registry.tree.state == "absent":
        registry, table = vllm.module(_MODELS), "_MODELS"
    merged = assigned(registry.find(table))
    parts = merged.values if isinstance(merged, ast.Dict) else []
    tables = [assigned(registry.find(last_name(part))) for part in parts]
    if not all(isinstance(table, ast.Dict) for table in tables):
        return ()
    # What a table takes over with `**` comes from one of the others.
    return tuple(sorted({name for table in tables for name in entries(table)}))


def _model_types(vllm: Package, transformers: str) -> tuple[str, ...]:
    theirs, own = types_of_transformers(transformers), types_of_vllm(vllm)
    return tuple(sorted(theirs | own)) if theirs and own is not None else ()


def types_of_transformers(transformers: str) -> set[str]:
    """Return the model types that the package in this folder knows. None are, if unreadable."""
    auto = Package(f"{transformers}/models/auto")
    tables = (
        auto.module(f"auto.{name}").tree.value for name in ("configuration_auto", "auto_mappings")
    )
    types = {
        name for table in tables for name, cls in string_pairs(table) if cls.endswith("Config")
    }
    return set() if auto.unparsed else types


def types_of_vllm(vllm: Package) -> set[str] | None:
    """Return the model types that vLLM may read without transformers, or None if unreadable."""
    own = vllm.module("vllm.transformers_utils.config").tree
    if own.state == "unknown":
        return None
    # vLLM registers some, and singles others out by name, so any quoted word there may be one.
    quoted = {text for text in strings(own.value) if re.fullmatch(r"[\w.-]+", text)}
    registered = {
        keyword.arg
        for keyword in nodes(own.value, ast.keyword)
        if keyword.arg and any(cls.endswith("Config") for cls in strings(keyword.value))
    }
    return quoted | registered


def _quantizations(module: Module) -> dict[str, Quantization]:
    lookup = found.node if (found := module.find("get_quantization_config")) else None
    imports = nodes(lookup, ast.ImportFrom)
    tables = map(entries, nodes(lookup, ast.Dict))
    classes = {name: last_name(cls) for table in tables for name, cls in table.items()}

    def limits(name: str) -> Quantization:
        return _limits(next(filter(None, (module.imported(i, name).value for i in imports)), None))

    return {name: limits(classes.get(name, "")) for name in _names(module, "QUANTIZATION_METHODS")}


def _schemes(vllm: Package) -> Iterator[tuple[str, Quantization]]:
    for name in _SCHEMES:
        module = vllm.module(
            f"{_QUANTIZATION}.compressed_tensors.schemes.compressed_tensors_{name}"
        )
        classes = (cls.name for cls in nodes(module.tree.value, ast.ClassDef))
        if scheme := next((cls for cls in classes if cls.startswith("CompressedTensors")), None):
            yield name, _limits(module.find(scheme))


def _limits(cls: Definition | None) -> Quantization:
    if cls is None:
        return Quantization()
    floors = [number_of(n, cls.module) for n in returned(cls.member("get_min_capability"))]
    lists = returned(cls.member("get_supported_act_dtypes"))
    dtypes = lists[0].elts if len(lists) == 1 and isinstance(lists[0], ast.List) else []
    return Quantization(
        int(floors[0]) if len(floors) == 1 and floors[0] else None,
        tuple(DTYPE_NAMES.get(name, name) for name in map(last_name, dtypes)),
    )


def reasoning_parsers(vllm: Package) -> tuple[str, ...]:
    """Return the names that `--reasoning-parser` accepts."""
    return _parsers(vllm, "reasoning", "reasoning")


def _parsers(vllm: Package, home: str, kind: str) -> tuple[str, ...]:
    """Newer releases have a table, and older ones a decorator on each class."""
    table = f"_{kind.upper()}_PARSERS_TO_REGISTER"
    found: set[str] = set()
    for folder in (home, f"entrypoints/openai/{kind}_parsers"):
        package = f"vllm.{folder.replace('/', '.')}"
        if names := _names(vllm.module(package), table):
            return names
        for file in list_folder(f"{vllm.folder}/{folder}"):
            module = vllm.module(f"{package}.{file.removesuffix('.py')}")
            if ".register_module(" not in module.text:
                continue
            if module.tree.value is None:
                return ()
            decorators = (
                d for cls in nodes(module.tree.value, ast.ClassDef) for d in cls.decorator_list
            )
            found.update(*(strings(d) for d in decorators if last_name(d) == "register_module"))
    return tuple(sorted(found))
