"""The compilers behind just-in-time kernels.

The wording is that of Triton, FlashInfer, DeepGEMM, `torch.utils.cpp_extension`, gcc and nvcc.
"""

from __future__ import annotations

from doctor.analysis.logs.context import MatchContext
from doctor.findings import Remedy
from doctor.rules.logs.signature import Cause, Role, Signatures
from doctor.rules.logs.signatures.installers import is_a_build
from doctor.snapshot.cuda import dotted

signatures = Signatures()

_COMPILER = "a C and C++ compiler: build-essential on Debian and Ubuntu, or name one in CC"
_TOOLKIT = "the CUDA toolkit of torch's CUDA version, and point CUDA_HOME at it"
_TOOLS = {
    **dict.fromkeys(("cc", "gcc", "g++", "c++", "cc1plus", "cc1", "ld", "as"), _COMPILER),
    **dict.fromkeys(("nvcc", "ptxas", "cuobjdump", "cicc"), _TOOLKIT),
    "ninja": "ninja, or activate the environment so that its own is on PATH",
    "ldconfig": "ldconfig, or name libcuda's folder in TRITON_LIBCUDA_PATH",
}


def _lacks(seen: MatchContext, what: str, install: str) -> Cause | None:
    if is_a_build(seen):
        return None
    advice = f"Install {install}"
    if install == _TOOLKIT and (seen.within("flashinfer") or seen.log.has("flashinfer")):
        advice += ". FlashInfer's prebuilt kernels need none, and VLLM_USE_FLASHINFER_SAMPLER=0 "
        advice += "keeps it out of sampling"
    return Cause(f"Kernels are compiled as vLLM starts, and {what} is missing", Remedy(advice))


@signatures.add("jit-toolchain-missing", ": No such file or directory")
def no_header(seen: MatchContext) -> Cause | None:
    header = seen.find(r"error: ([\w./+-]+): No such file")
    if header == "Python.h":
        python = seen.snapshot.interpreter.value
        version = ".".join(python.version.split(".")[:2]) if python else "3"
        package = f"the headers of this Python: python{version}-dev on Debian and Ubuntu, "
        return _lacks(seen, header, f"{package}python3-devel on Red Hat")
    if header and header.endswith((".h", ".hpp", ".cuh")):
        return _lacks(
            seen, header, _TOOLKIT if header.startswith(("cu", "nv", "crt")) else _COMPILER
        )
    return None


@signatures.add(
    "jit-toolchain-missing",
    *("No such file or directory", "not found", "cannot execute", "Permission denied: 'nvcc"),
)
def no_tool(seen: MatchContext) -> Cause | None:
    named = r"(?:directory|denied|execute):? '(?:\S*/)?([\w+]+)'"
    tool = seen.find(named) or seen.find(r"\b(nvcc|ninja|gcc|g\+\+): (?:command )?[Nn]o")
    return _lacks(seen, tool, _TOOLS[tool]) if tool in _TOOLS and seen.says(tool) else None


@signatures.add("jit-toolchain-missing", "Failed to find C compiler", "No working C++ compiler")
def no_compiler(seen: MatchContext) -> Cause | None:
    return _lacks(seen, "a C compiler such as gcc", _COMPILER)


@signatures.add(
    "jit-toolchain-missing",
    *("Could not find nvcc", "CUDA_HOME environment variable is not set", "Cannot find ptxas"),
    *("assert cuda_home is not None", "exists(nvcc_path)", "cannot find -lcudart"),
)
def no_nvcc(seen: MatchContext) -> Cause | None:
    return _lacks(seen, "the CUDA toolkit with its nvcc", _TOOLKIT)


@signatures.add("jit-toolchain-missing", "Ninja is required")
def no_ninja(seen: MatchContext) -> Cause | None:
    return _lacks(seen, "ninja", _TOOLS["ninja"])


@signatures.add("jit-toolchain-missing", "cannot find -lcuda", "libcuda.so cannot found")
def nothing_to_link(seen: MatchContext) -> Cause | None:
    where = "the driver's libcuda.so, or put the toolkit's lib64/stubs on LIBRARY_PATH"
    return _lacks(seen, "a libcuda.so to link with", where)


@signatures.add("jit-toolchain-missing", "returned non-zero exit status", role=Role.BROAD)
def helper_does_not_compile(seen: MatchContext) -> Cause | None:
    if not seen.has("cuda_utils", "__triton_launcher"):
        return None
    return Cause(
        "Triton could not compile its small C helper",
        Remedy(
            "Install Python's headers (python3-dev, for Python.h) and gcc. The compiler's own "
            "message, above the traceback, tells which is missing"
        ),
    )


@signatures.add(
    "toolkit-mismatch",
    *("Unsupported gpu architecture", "toolkit headers are incompatible", "Unsupported .version"),
    *("mismatches the version that was used to compile PyTorch", "NVCC version should be"),
    *("is not defined for option 'gpu-", "nvcc fatal : Unknown option", "requires CUDA >="),
    *("NVCC version must be", "Triton only support CUDA", "Unknown CUDA arch"),
    *("namespace 'cuda::ptx' has no member", "is not defined for option 'std'"),
)
def other_toolkit(seen: MatchContext) -> Cause:
    torch = seen.snapshot.torch.value
    cuda = f"CUDA {dotted(torch.cuda)}" if torch and torch.cuda else "torch's CUDA version"
    advice = f"Point CUDA_HOME and PATH at a toolkit of {cuda} that knows this GPU"
    if seen.has("ptxas"):
        advice += ". Triton has a ptxas of its own, which TRITON_PTXAS_PATH replaces"
    return Cause("The CUDA compiler (nvcc or ptxas) does not fit torch or the GPU", Remedy(advice))


signatures.fixed(
    "toolkit-mismatch",
    "unsupported GNU version",
    title="gcc is newer than this CUDA toolkit's nvcc accepts",
    remedy=Remedy("Name an older gcc in CC and CUDAHOSTCXX, or use a newer toolkit"),
)
