"""The models, quantizations and parsers that the installed vLLM knows, from its source."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cache

from doctor.data.flags import DTYPE_NAMES
from doctor.data.launch_traits import LAUNCH_TRAITS
from doctor.files import list_folder, read_text
from doctor.pysource.source import Definition, Module, Package
from doctor.pysource.values import assigned, last_name, members_of, number_of, returned
from doctor.snapshot.capabilities import Quantization, Support
from doctor.snapshot.packages import Distribution

_QUANTIZATION = "vllm.model_executor.layers.quantization"
_SCHEMES = ("wNa16", "w8a8_int8", "w8a16_fp8", "w4a4_nvfp4", "w4a16_nvfp4")
_REGISTERS = r"(?m)^@\w+Manager\.register_module\(([^)]*)\)"


def read_support(
    vllm: Package, transformers: str | None, distributions: Iterable[Distribution]
) -> Support:
    model = (vllm.module(name) for name in ("vllm.config.model", "vllm.config"))
    return Support(
        architectures=_architectures(vllm.module("vllm.model_executor.models.registry")),
        model_types=_model_types(vllm, transformers) if transformers else (),
        not_in_float16=next(
            filter(None, (_names(m, "_FLOAT16_NOT_SUPPORTED_MODELS") for m in model)), ()
        ),
        quantizations=_quantizations(vllm.module(_QUANTIZATION)),
        schemes=dict(_schemes(vllm)),
        reasoning_parsers=reasoning_parsers(vllm),
        tool_parsers=_parsers(vllm, "tool_parsers", "tool"),
        cache_dtypes=_names(vllm.module("vllm.config.cache"), "CacheDType"),
        plugins=tuple(d.name for d in distributions if d.name != "vllm" and _is_plugin(d)),
        traits=_traits(vllm.folder),
    )


def _names(module: Module, table: str) -> tuple[str, ...]:
    return tuple(sorted(map(str, members_of(ast.Name(table), module) or ())))


def _architectures(registry: Module) -> tuple[str, ...]:
    merged = assigned(registry.find("_VLLM_MODELS"))
    parts = merged.values if isinstance(merged, ast.Dict) else []
    tables = [assigned(registry.find(last_name(part))) for part in parts]
    if not all(isinstance(table, ast.Dict) for table in tables):
        return ()
    # What a table takes over with `**` comes from one of the others.
    keys = (key for table in tables if isinstance(table, ast.Dict) for key in table.keys)
    return tuple(sorted({str(key.value) for key in keys if isinstance(key, ast.Constant)}))


def _model_types(vllm: Package, transformers: str) -> tuple[str, ...]:
    files = ("configuration_auto.py", "auto_mappings.py")
    tables = "".join(read_text(f"{transformers}/models/auto/{file}") for file in files)
    theirs = re.findall(r'"([\w.-]+)"[,:]\s+"\w+Config"', tables)
    own = vllm.module("vllm.transformers_utils.config").text
    # vLLM registers some, and singles others out by name: any name there is given the benefit.
    named = re.findall(r"""\b(\w+)(?==["']\w+Config)|"([\w.-]+)\"""", own)
    return tuple(sorted({*theirs, *("".join(pair) for pair in named)})) if theirs else ()


def _quantizations(module: Module) -> dict[str, Quantization]:
    lookup = module.find("get_quantization_config")
    nodes = list(ast.walk(node)) if lookup and (node := lookup.node) else []
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    classes = {
        key.value: last_name(value)
        for table in nodes
        if isinstance(table, ast.Dict)
        for key, value in zip(table.keys, table.values, strict=True)
        if isinstance(key, ast.Constant)
    }

    @cache
    def limits(name: str) -> Quantization:
        return _limits(next(filter(None, (module.imported(i, name) for i in imports)), None))

    return {name: limits(classes.get(name, "")) for name in _names(module, "QUANTIZATION_METHODS")}


def _schemes(vllm: Package) -> Iterator[tuple[str, Quantization]]:
    for name in _SCHEMES:
        module = vllm.module(
            f"{_QUANTIZATION}.compressed_tensors.schemes.compressed_tensors_{name}"
        )
        if cls := re.search(r"(?m)^class (CompressedTensors\w+)", module.text):
            yield name, _limits(module.find(cls[1]))


def _limits(cls: Definition | None) -> Quantization:
    if cls is None:
        return Quantization()
    floors = [number_of(n, cls.module) for n in returned(cls.member("get_min_capability"))]
    lists = list(returned(cls.member("get_supported_act_dtypes")))
    dtypes = lists[0].elts if len(lists) == 1 and isinstance(lists[0], ast.List) else []
    return Quantization(
        int(floors[0]) if len(floors) == 1 and floors[0] else None,
        tuple(DTYPE_NAMES.get(name, name) for name in map(last_name, dtypes)),
    )


def reasoning_parsers(vllm: Package) -> tuple[str, ...]:
    return _parsers(vllm, "reasoning", "reasoning")


def _parsers(vllm: Package, home: str, kind: str) -> tuple[str, ...]:
    """Newer releases have a table, and older ones a decorator on each class."""
    table = f"_{kind.upper()}_PARSERS_TO_REGISTER"
    found: set[str] = set()
    for folder in (home, f"entrypoints/openai/{kind}_parsers"):
        if names := _names(vllm.module(f"vllm.{folder.replace('/', '.')}"), table):
            return names
        for file in list_folder(f"{vllm.folder}/{folder}"):
            for given in re.findall(_REGISTERS, read_text(f"{vllm.folder}/{folder}/{file}")):
                found.update(re.findall(r"""["']([\w.-]+)["']""", given))
    return tuple(sorted(found))


def _is_plugin(distribution: Distribution) -> bool:
    return "[vllm." in read_text(f"{distribution.metadata_path}/entry_points.txt")


def _traits(folder: str) -> dict[str, bool]:
    text = cache(lambda file: read_text(f"{folder}/{file}"))
    return {
        trait: any(re.search(pattern, text(file)) for file in files)
        for trait, (files, pattern) in LAUNCH_TRAITS.items()
    }
