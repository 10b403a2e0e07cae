"""Shared libraries that do not load. The wording is that of glibc's loader, and of torch's."""

from __future__ import annotations

import re

from doctor.analysis.link_faults import file_name, short_path
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import importer_of, package_of
from doctor.data.libraries import (
    DEBIAN_PACKAGES,
    is_cuda_library,
    is_driver_library,
    is_torch_library,
    is_torch_symbol,
    library_for_symbol,
)
from doctor.findings import Remedy
from doctor.rules.logs.remedies import on_that_machine
from doctor.rules.logs.signature import Cause, Role, Signatures
from doctor.rules.logs.signatures.companions import built_for_another_torch
from doctor.rules.logs.signatures.drivers import (
    NO_GPU,
    TORCH_WITH_CUDA,
    UPDATE_THE_DRIVER,
    WHY_NO_GPU,
)
from doctor.snapshot.log import Symbol

signatures = Signatures()

_FILE = r"""([^\s'"(`]{0,400}\.so[\d.]{0,20})"""
_MANGLED_TORCH = r"_Z[A-Z]{0,4}(?:3c10|4c10d|2at|5torch|6caffe2)"


@signatures.add("torch-abi-mismatch", "undefined symbol", "with link time reference")
def undefined_symbol(seen: MatchContext) -> Cause | None:
    name = seen.find(r"(?:undefined symbol:?|: symbol) ?(\w+)") or ""
    path = seen.find(rf"{_FILE}: ?(?:undefined )?symbol") or ""
    package = package_of(path) or importer_of(seen) or _by_file_name(path)
    symbols = seen.snapshot.log.symbols if seen.snapshot.log else {}
    symbol = symbols.get(name) or Symbol(name)
    needs = f"{short_path(path) or 'A library'} needs {symbol.demangled}"
    library = seen.find(r"(?:, version|in file) (lib[\w+.-]*\w)") or library_for_symbol(name) or ""
    if name.startswith("__nvJitLink"):
        library = library or "libnvJitLink.so"
    if is_driver_library(library) or name.startswith("nvml"):
        title = f"The NVIDIA driver lacks {name}, a call that newer drivers have"
        return Cause(title, UPDATE_THE_DRIVER, id="driver-too-old")
    if is_cuda_library(library):
        return _shadowed(library, f"{needs}, which the {library} that was loaded lacks")
    if is_torch_symbol(symbol.demangled) or re.match(_MANGLED_TORCH, name):
        if package == "torch":
            return _shadowed("libtorch", f"{needs}, which its own libtorch would have")
        return built_for_another_torch(seen, package, (needs, *_which_torch(name, symbol)))
    if name.lstrip("_").startswith("Py"):
        title = f"{package or file_name(path)} was built for another version of Python"
        return Cause(title, on_that_machine("Reinstall it", "fix"), id="python-unsupported")
    if name.startswith(("_ZNSt", "_ZNKSt", "_ZSt", "__cxa_")):
        return _old_libstdcxx(seen, symbol.demangled)
    return None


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


def _shadowed(library: str, evidence: str) -> Cause:
    return Cause(
        f"Another {library} is loaded than the one that torch came with",
        on_that_machine(
            "Launch without the system's CUDA folders on LD_LIBRARY_PATH and LD_PRELOAD. If that "
            "does not help, another package has replaced torch's NVIDIA wheel"
        ),
        (evidence,),
        id="library-shadowing",
    )


@signatures.add("library-shadowing", "cuDNN version incompatibility", "CUDNN_STATUS_SUBLIBRARY_V")
def other_cudnn(_: MatchContext) -> Cause:
    return _shadowed("libcudnn", "The parts of cuDNN that were loaded are of different versions")


@signatures.add("library-shadowing", "Invalid config blocking attribute value")
def other_nccl(_: MatchContext) -> Cause:
    return _shadowed("libnccl", "This NCCL does not understand the settings that torch passes it")


@signatures.add("glibc-too-old", "version `GLIBC_", "GLIBC_2.", role=Role.CERTAIN)
def old_glibc(seen: MatchContext) -> Cause | None:
    if not (needed := seen.find(r"GLIBC_(\d+\.\d+)\W{0,3}not found")):
        return None
    user = seen.find(r"required by ([^\s)]+)") or ""
    return Cause(
        f"{short_path(user) or 'A library'} needs glibc {needed}, newer than this system's",
        Remedy(
            f"Use a container or an operating system with glibc {needed} or newer, or a build of "
            "that package for older ones. Never replace glibc by hand"
        ),
        role=None if package_of(user) in ("vllm", "torch") else Role.FAILURE,
    )


@signatures.add("libstdcxx-too-old", "GLIBCXX_3", "CXXABI_1")
def old_libstdcxx(seen: MatchContext) -> Cause | None:
    needed = seen.find(r"((?:GLIBCXX|CXXABI)_[\d.]+)\W{0,3}not found")
    return _old_libstdcxx(seen, needed) if needed else None


def _old_libstdcxx(seen: MatchContext, needed: str) -> Cause:
    loaded = seen.find(r"""([^\s'"(`]{0,400}libstdc\+\+\.so\.6)""") or "The libstdc++ in use"
    in_conda = re.search("conda|mamba|forge", loaded)
    advice = (
        "Update the environment's own: conda install -c conda-forge libstdcxx-ng"
        if in_conda
        else "In a conda environment, put its lib folder first on LD_LIBRARY_PATH. Elsewhere, "
        "update libstdc++ with the system's package manager"
    )
    title = f"{loaded} is too old: it lacks {needed}"
    return Cause(title, Remedy(advice), id="libstdcxx-too-old")


@signatures.add(
    "system-library-missing",
    *("cannot open shared object file", "not found in the system path", "failed to open libnvrtc"),
    "Unable to load any of {libcud",
)
def missing_library(seen: MatchContext) -> Cause | None:
    path = seen.find(rf"{_FILE}: ?cannot open") or seen.find(r"(lib[\w-]+\.so(?:\.\d+)*)") or ""
    name, user = file_name(path), importer_of(seen) or _named_in_the_chain(seen)
    if is_driver_library(name):
        title = f"The driver's {name} is not there, so vLLM has no GPU"
        return Cause(title, NO_GPU, id="no-gpu-visible", follows=WHY_NO_GPU)
    if name in ("libtorch_cuda.so", "libc10_cuda.so"):
        title = f"torch has no {name}: it is a CPU-only build"
        return Cause(title, TORCH_WITH_CUDA, id="torch-cpu-build")
    if name.startswith("libtorch_cuda_c"):
        return built_for_another_torch(seen, user, (f"Only torch 1.x has {name}",))
    if is_cuda_library(name):
        return _no_cuda_library(seen, name, user)
    if "-packages/" in path:
        title = f"A file of {package_of(path)} is missing: {short_path(path)}"
        return Cause(title, on_that_machine("Reinstall that package"), id="broken-install")
    if not name.startswith("lib") or is_torch_library(name):
        return None
    package = DEBIAN_PACKAGES.get(name)
    advice = f"Install the system package that has {name}"
    advice += f": {package} on Debian and Ubuntu" if package else ""
    if user in ("cv2", "opencv"):
        advice += ". opencv-python-headless needs fewer of them than opencv-python"
    return Cause(f"{user or 'A package'} needs {name}, which this system lacks", Remedy(advice))


@signatures.add("cuda-runtime-missing", "Failed to load NCCL library", quiet=True)
def no_nccl(_: MatchContext) -> Cause:
    advice = "Put back torch's nvidia-nccl wheel, or correct VLLM_NCCL_SO_PATH"
    return Cause("vLLM cannot load libnccl", on_that_machine(advice))


def _named_in_the_chain(seen: MatchContext) -> str:
    path = seen.log.find(rf"library: {_FILE}", "Could not load this library")
    return package_of(path) if path else "vllm" if seen.has("vllm._C") else ""


def _no_cuda_library(seen: MatchContext, name: str, user: str) -> Cause:
    major = re.fullmatch(r"lib(?:cudart|nvrtc|cublas\w*|nvJitLink|cupti)\.so\.(1\d)[.\d]*", name)
    torch = seen.snapshot.torch.value
    evidence = [f"{name} is part of CUDA {major[1]}"] if major else []
    evidence += (
        [f"torch {torch.version} brings CUDA {torch.cuda[0]}"] if torch and torch.cuda else []
    )
    if user == "torch" or not major:
        advice = "Put back the NVIDIA wheels that torch requires"
    else:
        advice = (
            f"Install builds of torch and {user or 'vLLM'} for the same CUDA: a torch for "
            f"CUDA {major[1]} brings this library. A CUDA toolkit is not needed"
        )
    return Cause(
        f"{user or 'A package'} needs {name}, which is not installed",
        on_that_machine(advice),
        tuple(evidence),
        id="cuda-runtime-missing",
        follows=("torch-cpu-build",),
    )


@signatures.add("broken-install", "invalid ELF header", "file too short", "ELF load command")
def damaged_library(seen: MatchContext) -> Cause | None:
    if not (path := seen.find(rf"{_FILE}: ")):
        return None
    if is_driver_library(file_name(path)):
        title = f"{path} is an empty stand-in for the driver's library"
        return Cause(title, NO_GPU, id="no-gpu-visible")
    return Cause(
        f"{short_path(path)} is damaged", on_that_machine("Reinstall the package that has it")
    )
