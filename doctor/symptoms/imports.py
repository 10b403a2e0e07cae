"""Imports of a module or a name that is not there. The wording is Python's."""

import re
from typing import Literal

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import checkout_of, importer_of, is_on_windows, package_of_module
from doctor.analysis.packages import satisfies
from doctor.data.drift import GONE_FROM_TRANSFORMERS
from doctor.data.usage import NEEDED_AT_START, TORCH_FAMILY, USED_WHEN_PRESENT
from doctor.findings import Clue, Priority, Role, Symptom
from doctor.symptoms.installers import is_a_build

_ONLY_ON_UNIX = ("resource", "fcntl", "uvloop", "pwd", "grp")
_STANDARD = ("typing", "enum", "collections", "functools", "itertools", "asyncio", "datetime")
_OFTEN_DRIFTING = (
    "outlines",
    "xgrammar",
    "mistral-common",
    "compressed-tensors",
    "triton",
    "ray",
    "numba",
    "lmformatenforcer",
    "llguidance",
    "gguf",
    "cv2",
    "pynvml",
    "google",
    "scipy",
    "cutlass",
    "setuptools",
    "pkg-resources",
    "distutils",
    "openai-harmony",
    "httpx",
)
_IN_EVERY_TRANSFORMERS = ("", "PreTrainedModel", "PretrainedConfig", "AutoProcessor")
_OF_A_MODEL = r"\w+(?:Config|Processor|ProcessorFast|Model|For[A-Z]\w+)|transformers\.models\.\w+"
_NO_MODULE, _NO_NAME = ("No module named '",), ("cannot import name", "has no attribute")
ImportKind = Literal[
    "windows", "python", "not-installed", "own-part", "companion-abi", "torch-family", "dependency"
]


def _failed_import(ctx: MatchContext) -> Clue[ImportKind] | None:
    # A cue that a line break has split is in neither.
    of_module, of_name = ctx.says(*_NO_MODULE), ctx.says(*_NO_NAME)
    clue = _no_module(ctx) if of_module or not of_name else None
    return clue or (_no_name(ctx) if of_name or not of_module else None)


def _no_module(ctx: MatchContext) -> Clue[ImportKind] | None:
    module = ctx.find(r"No module named '([\w.]+)") or ""
    package, user = package_of_module(module), importer_of(ctx)
    is_aside = ctx.entry.exception is None and not ctx.entry.text.startswith("No module named")
    if not module or is_aside or is_a_build(ctx) or package == "vllm":
        return None
    if module == "resource" or (module in _ONLY_ON_UNIX and is_on_windows(ctx)):
        return Clue("windows")
    if not (_is_known(package) or user == "vllm"):
        return None
    return (
        _missing_from(package, module, user)
        if "." in module
        else Clue("not-installed", module, user)
    )


def _no_name(ctx: MatchContext) -> Clue[ImportKind] | None:
    module = ctx.find(r"(?:' from|module) '([\w.]+)'") or ""
    name = ctx.find(r"(?:import name|attribute) '(\w+)") or ""
    if not (name and ctx.entry.exception) or ctx.has("partially initialized"):
        return None
    if module in _STANDARD:
        return Clue("python")
    package = package_of_module(module)
    return (
        _missing_from(package, f"{module}.{name}", importer_of(ctx)) if _is_known(package) else None
    )


def _missing_from(package: str, name: str, user: str) -> Clue[ImportKind]:
    if user == package:
        return Clue("own-part", name, user, package)
    if package == "torch" and user in USED_WHEN_PRESENT:
        return Clue(
            "companion-abi", name, user, evidence=(f"It uses {name}, which this torch lacks",)
        )
    return Clue("torch-family" if package in TORCH_FAMILY else "dependency", name, user, package)


def _is_known(package: str) -> bool:
    return package in NEEDED_AT_START | USED_WHEN_PRESENT or package in _OFTEN_DRIFTING


def _missing_vllm(ctx: MatchContext) -> Clue[Literal["checkout", "not-installed"]] | None:
    of_vllm = ctx.find(r"(?:for|Error:) (?:The ')?(vllm)\b") or not ctx.says("PackageNotFoundError")
    if not of_vllm or ctx.says("named vllm.", "named vllm_"):
        return None
    checkout = next(filter(None, (checkout_of(f.path) for f in ctx.entry.frames)), "")
    return Clue("checkout" if checkout else "not-installed", checkout)


def _missing_in_transformers(
    ctx: MatchContext,
) -> Clue[Literal["removed", "added", "unclear"]] | None:
    name = ctx.find(r"(?:import name|module named|attribute) '?([\w.]*\w)") or ""
    version, of_a_model = ctx.version_of("transformers"), re.match(_OF_A_MODEL, name)
    if name in GONE_FROM_TRANSFORMERS or (
        version and satisfies(version, ">=5.0.0a0") and not of_a_model
    ):
        return Clue("removed", name)
    if name in _IN_EVERY_TRANSFORMERS:
        return None
    # Whole models are added, and hardly ever dropped. Single names are both.
    return Clue(
        "added" if of_a_model and not ctx.has("from 'transformers.models.") else "unclear", name
    )


FAILED_IMPORT = Symptom(
    (*_NO_MODULE, *_NO_NAME), _failed_import, Priority.MISSING_MODULE, Role.GENERIC
)
MISSING_VLLM = Symptom(
    (
        "No module named 'vllm'",
        "No module named vllm",
        "vllm: command not found",
        "vllm: not found",
        "command not found: vllm",
        "'vllm': executable file not found",
        "PackageNotFoundError",
    ),
    _missing_vllm,
    Priority.IMPORT,
)
MISSING_IN_TRANSFORMERS = Symptom(
    (
        "from 'transformers",
        "No module named 'transformers.",
        "module 'transformers",
        "module transformers has no attribute",
    ),
    _missing_in_transformers,
    Priority.TRANSFORMERS_NAME,
    Role.GENERIC,
)
