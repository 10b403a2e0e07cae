"""Errors of the dynamic loader. The wording is that of glibc, and of torch's own loading code."""

import re
from typing import Literal

from doctor.analysis.link_faults import file_name, short_path
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import importer_of, package_of
from doctor.data.libraries import (
    is_cuda_library,
    is_driver_library,
    is_torch_library,
    is_torch_symbol,
    library_for_symbol,
)
from doctor.findings import Clue, Priority, Symptom
from doctor.snapshot.log import Symbol

SHARED_OBJECT = r"""([^\s'"(`]{0,400}\.so[\d.]{0,20})"""
_MANGLED_TORCH = r"_Z[A-Z]{0,4}(?:3c10|4c10d|2at|5torch|6caffe2)"
DAMAGED_LIBRARY_CUES = ("invalid ELF header", "file too short", "ELF load command")
SymbolKind = Literal["driver", "cuda", "libtorch", "vllm-abi", "companion-abi", "python", "c++"]
LibraryKind = Literal[
    "driver", "torch-cuda", "vllm-abi", "companion-abi", "cuda", "wheel", "system"
]


def _by_file_name(path: str) -> str:
    return "vllm" if re.match(r"_(?:moe_|vllm_fa\d_)?C\w*\.abi3", file_name(path)) else ""


def _which_torch(name: str, symbol: Symbol) -> list[str]:
    lines = []
    if releases := symbol.torch:
        span = releases[0] if len(releases) == 1 else f"{releases[0]} to {releases[-1]}"
        lines.append(f"Of torch's default wheels, only those of {span} define it")
    # `Ss` is the mangling of the std::string from before GCC 5.
    if "__cxx11" in name or "B5cxx11" in name:
        lines.append("It was compiled with the new (cxx11) C++ string ABI, torch's from 2.7 on")
    elif "std::string" in symbol.demangled:
        lines.append("It was compiled with the old C++ string ABI, torch's up to 2.6")
    return lines


def _named_in_the_chain(ctx: MatchContext) -> str:
    path = ctx.log.find(rf"library: {SHARED_OBJECT}", "Could not load this library")
    return package_of(path) if path else "vllm" if ctx.has("vllm._C") else ""


def _undefined_symbol(ctx: MatchContext) -> Clue[SymbolKind] | None:
    name = ctx.find(r"(?:undefined symbol:?|: symbol) ?(\w+)") or ""
    path = ctx.find(rf"{SHARED_OBJECT}: ?(?:undefined )?symbol") or ""
    user = package_of(path) or importer_of(ctx) or _by_file_name(path)
    symbols = ctx.snapshot.log.symbols if ctx.snapshot.log else {}
    symbol = symbols.get(name) or Symbol(name)
    needs = f"{short_path(path) or 'A library'} needs {symbol.demangled}"

    library = ctx.find(r"(?:, version|in file) (lib[\w+.-]*\w)") or library_for_symbol(name) or ""
    if name.startswith("__nvJitLink"):
        library = library or "libnvJitLink.so"
    if is_driver_library(library) or name.startswith("nvml"):
        return Clue("driver", name)
    if is_cuda_library(library):
        return Clue(
            "cuda", library, evidence=(f"{needs}, which the {library} that was loaded lacks",)
        )
    if is_torch_symbol(symbol.demangled) or re.match(_MANGLED_TORCH, name):
        if user == "torch":
            return Clue(
                "libtorch", "libtorch", evidence=(f"{needs}, which its own libtorch would have",)
            )
        return Clue(_abi_kind(user), name, user, evidence=(needs, *_which_torch(name, symbol)))
    if name.lstrip("_").startswith("Py"):
        return Clue("python", name, user or file_name(path))
    if name.startswith(("_ZNSt", "_ZNKSt", "_ZSt", "__cxa_")):
        return Clue("c++", symbol.demangled)
    return None


def _missing_library(ctx: MatchContext) -> Clue[LibraryKind] | None:
    path = (
        ctx.find(rf"{SHARED_OBJECT}: ?cannot open") or ctx.find(r"(lib[\w-]+\.so(?:\.\d+)*)") or ""
    )
    name, user = file_name(path), importer_of(ctx) or _named_in_the_chain(ctx)
    if is_driver_library(name):
        return Clue("driver", name)
    if name in ("libtorch_cuda.so", "libc10_cuda.so"):
        return Clue("torch-cuda", name)
    if name.startswith("libtorch_cuda_c"):
        return Clue(_abi_kind(user), name, user, evidence=(f"Only torch 1.x has {name}",))
    if is_cuda_library(name):
        return Clue("cuda", name, user)
    if "-packages/" in path:
        return Clue("wheel", short_path(path), package=package_of(path))
    return (
        Clue("system", name, user)
        if name.startswith("lib") and not is_torch_library(name)
        else None
    )


def _abi_kind(user: str) -> Literal["vllm-abi", "companion-abi"]:
    return "vllm-abi" if user in ("vllm", "") else "companion-abi"


UNDEFINED_SYMBOL = Symptom(
    ("undefined symbol", "with link time reference"), _undefined_symbol, Priority.UNDEFINED_SYMBOL
)
MISSING_LIBRARY = Symptom(
    (
        "cannot open shared object file",
        "not found in the system path",
        "failed to open libnvrtc",
        "Unable to load any of {libcud",
    ),
    _missing_library,
    Priority.MISSING_LIBRARY,
)
