"""A tool that just-in-time kernel builds need is not there, or cannot link.

Triton, which every launch uses, compiles a small C module and so needs a C compiler and
`Python.h`, unless its cache has the module already. FlashInfer and DeepGEMM need nvcc, but
only for some models and GPUs. A tool counts only on the launch's `PATH`. The doctor links an
empty library with the flags of Triton and of FlashInfer, to see that the linker finds the C
library, `libcuda.so` and `libcudart.so`.

Seen as: `Failed to find C compiler`, `Python.h: No such file or directory`,
`Could not find nvcc`, `cannot find -lcuda`
Remedy: install the missing tool.
Source: `triton/runtime/build.py`, and `flashinfer/jit/cpp_ext.py`.
"""

import re
from collections.abc import Iterator
from posixpath import dirname

from doctor.analysis.gpus import capabilities_in_use
from doctor.analysis.jit import nvcc_users, selected_toolkit
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import installed, vllm_distribution
from doctor.analysis.stack import require_nvidia
from doctor.findings import Cause, Finding, Match, Priority, Role, Severity
from doctor.remedies.actions import InstallSystemPackages, Remedy, SetEnv
from doctor.remedies.toolkit import supply_nvcc
from doctor.remedies.variables import with_first
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot
from doctor.snapshot.runtime import JitTools, LinkFailure
from doctor.symptoms.installers import is_a_build

cause = Cause("jit-toolchain-missing", __doc__, order=550, priority=Priority.TOOLCHAIN)

_COMPILER = "a C and C++ compiler: build-essential on Debian and Ubuntu, or name one in CC"
_TOOLKIT = "the CUDA toolkit of torch's CUDA version, and point CUDA_HOME at it"
_TOOLS = {
    **dict.fromkeys(("cc", "gcc", "g++", "c++", "cc1plus", "cc1", "ld", "as"), _COMPILER),
    **dict.fromkeys(("nvcc", "ptxas", "cuobjdump", "cicc"), _TOOLKIT),
    "ninja": "ninja, or activate the environment so that its own is on PATH",
    "ldconfig": "ldconfig, or name libcuda's folder in TRITON_LIBCUDA_PATH",
}


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    vllm_distribution(snapshot)
    require_nvidia(snapshot)
    users = _likely_to_compile(snapshot)
    if {"triton", "pytorch-triton"} & installed(snapshot).keys():
        yield from _for_triton(snapshot, snapshot.jit_tools.require())
    if users and selected_toolkit(snapshot) is None:
        yield _no_nvcc(snapshot, users)
    elif "FlashInfer" in users and not snapshot.jit_tools.require().ninja:
        yield _no_ninja_on_path(snapshot)
    failures = snapshot.jit_tools.require().link_failures
    failures = tuple(f for f in failures if f.user == "Triton" or f.user in users)
    for failure in failures:
        # An image is built without the driver, which is mounted as it runs.
        if failure.missing and (snapshot.gpus.value or not _lacks_the_driver(failure)):
            yield _cannot_link(snapshot, failure)
    for failure in failures:
        if not failure.missing:
            raise NotKnown(f"linking as {failure.user} does failed: {failure.message}")


@cause.signature(
    ": No such file or directory",
    example="main.c:5:10: fatal error: Python.h: No such file or directory",
)
def _no_header(ctx: MatchContext) -> Match | None:
    header = ctx.find(r"error: ([\w./+-]+): No such file")
    if header == "Python.h":
        python = ctx.snapshot.interpreter.value
        version = ".".join(python.version.split(".")[:2]) if python else "3"
        package = f"the headers of this Python: python{version}-dev on Debian and Ubuntu, "
        return _lacks(ctx, header, f"{package}python3-devel on Red Hat")
    if header and header.endswith((".h", ".hpp", ".cuh")):
        return _lacks(
            ctx, header, _TOOLKIT if header.startswith(("cu", "nv", "crt")) else _COMPILER
        )
    return None


@cause.signature(
    "No such file or directory",
    "not found",
    "cannot execute",
    "Permission denied: 'nvcc",
    example="FileNotFoundError: [Errno 2] No such file or directory: 'ninja'",
)
def _no_tool(ctx: MatchContext) -> Match | None:
    named = r"(?:directory|denied|execute):? '(?:\S*/)?([\w+]+)'"
    tool = ctx.find(named) or ctx.find(
        r"\b(nvcc|ninja|gcc|g\+\+)\W(?:[ \w()']{0,20} )?[Nn]ot? (?:fo|su)"
    )
    return _lacks(ctx, tool, _TOOLS[tool]) if tool in _TOOLS and ctx.says(tool) else None


@cause.signature(
    "Failed to find C compiler",
    "No working C++ compiler",
    example="RuntimeError: Failed to find C compiler.",
)
def _no_compiler(ctx: MatchContext) -> Match | None:
    return _lacks(ctx, "a C compiler such as gcc", _COMPILER)


@cause.signature(
    "Could not find nvcc",
    "CUDA_HOME environment variable is not set",
    "Cannot find ptxas",
    "assert cuda_home is not None",
    "exists(nvcc_path)",
    "cannot find -lcudart",
    example="RuntimeError: Could not find nvcc",
)
def _nvcc_not_found(ctx: MatchContext) -> Match | None:
    return _lacks(ctx, "the CUDA toolkit with its nvcc", _TOOLKIT)


@cause.signature(
    "Ninja is required", example="RuntimeError: Ninja is required to load C++ extensions"
)
def _no_ninja(ctx: MatchContext) -> Match | None:
    return _lacks(ctx, "ninja", _TOOLS["ninja"])


@cause.signature(
    "cannot find -lcuda",
    "libcuda.so cannot found",
    example="/usr/bin/ld: cannot find -lcuda: No such file",
)
def _nothing_to_link(ctx: MatchContext) -> Match | None:
    where = "the driver's libcuda.so, or put the toolkit's lib64/stubs on LIBRARY_PATH"
    return _lacks(ctx, "a libcuda.so to link with", where)


@cause.signature(
    "returned non-zero exit status",
    example="CalledProcessError: Command 'gcc cuda_utils.c' returned non-zero exit status 1.",
    role=Role.GENERIC,
)
def _helper_does_not_compile(ctx: MatchContext) -> Match | None:
    if not ctx.has("cuda_utils", "__triton_launcher"):
        return None
    return Match(
        "Triton could not compile its small C helper",
        Remedy(
            "Install Python's headers (python3-dev, for Python.h) and gcc. The compiler's own "
            "message, above the traceback, tells which is missing"
        ),
    )


def _for_triton(snapshot: Snapshot, tools: JitTools) -> Iterator[Finding]:
    named, severity = snapshot.env.require().get("CC"), Severity.error_if(_is_cold(snapshot))
    if tools.compiler is None and named is not None:
        yield Finding(
            severity,
            "Triton's C compiler does not exist",
            (f"CC is {named!r}, which is not a program",),
            Remedy("Let Triton look for gcc or clang", [SetEnv("CC", "")]),
        )
    lacks, lines, packages = [], [], []
    if tools.compiler is None and named is None:
        lacks.append("a C compiler")
        lines.append("CC is not set, and PATH has neither gcc nor clang")
        packages += ["gcc", "libc6-dev"]
    if not tools.has_python_header:
        lacks.append("Python.h")
        lines.append(f"{tools.python_header} does not exist")
        version = snapshot.interpreter.require().version.rpartition(".")[0]
        # Only the distribution's own Python gets its headers from the distribution.
        if tools.python_header.startswith("/usr/include/"):
            packages.append(f"python{version}-dev")
    if lacks:
        missing = " and ".join(lacks)
        remedy = Remedy(f"Install {missing}", [InstallSystemPackages(packages)])
        yield Finding(severity, f"Triton cannot compile without {missing}", tuple(lines), remedy)


def _is_cold(snapshot: Snapshot) -> bool:
    """Whether Triton has yet to build its module. An image may come with it built."""
    folders = snapshot.caches.value.folders if snapshot.caches.value else ()
    return not any(cache.owner == "Triton" and cache.filled for cache in folders)


def _no_ninja_on_path(snapshot: Snapshot) -> Finding:
    title = "FlashInfer cannot compile kernels without ninja"
    if not (own := snapshot.jit_tools.require().own_ninja):
        remedy = Remedy("Install ninja", [InstallSystemPackages(["ninja-build"])])
        return Finding(
            Severity.WARNING, title, ("Neither PATH nor the environment has it",), remedy
        )
    launch, serving = snapshot.launch.require(), snapshot.serving
    lines = (f"It runs the ninja on PATH, which lacks {dirname(own)}",)
    if launch.pid or launch.env_file or (serving and serving.command.program):
        summary = "Put the environment's programs on PATH"
        remedy = with_first(snapshot, "PATH", dirname(own), summary)
        return Finding(Severity.WARNING, title, lines, remedy)
    # The doctor's shell need not be the launch's.
    remedy = Remedy("Activate the environment for the launch, or set PATH in its service")
    return Finding(Severity.INFO, "FlashInfer needs the environment on PATH", lines, remedy)


def _lacks_the_driver(failure: LinkFailure) -> bool:
    return failure.missing in ("-lcuda", "cuda", "-l:libcuda.so.1")


def _cannot_link(snapshot: Snapshot, failure: LinkFailure) -> Finding:
    tools, lines = snapshot.jit_tools.require(), [failure.message]
    certain = failure.user == "Triton" and _is_cold(snapshot)
    if _lacks_the_driver(failure):
        lines.append("The linker wants libcuda.so, which some drivers' folders lack")
        # A libcuda without a driver's version is a substitute, which the launch may not have.
        certain = certain and bool(re.search(r"\.so\.\d{3}", tools.libcuda or ""))
        if tools.stubs:
            summary = "Link with the toolkit's stub. The driver's own is still the one that runs"
            remedy = with_first(snapshot, "LIBRARY_PATH", tools.stubs, summary)
        else:
            target = tools.libcuda or "the driver's libcuda.so.1"
            remedy = Remedy(f"Link libcuda.so to {target}, in a folder that LIBRARY_PATH names")
    elif failure.missing in ("-lcudart", "cudart") and (toolkit := selected_toolkit(snapshot)):
        lines.append(f"{toolkit.root}, chosen by {toolkit.selected_by}, has no lib64/libcudart.so")
        remedy = _another_toolkit(snapshot)
    else:
        summary = "Install a C and C++ compiler, its linker and the C library, on PATH"
        remedy = Remedy(summary, [InstallSystemPackages(["build-essential"])])
    title = f"{failure.user} cannot link what it compiles"
    return Finding(Severity.error_if(certain), title, tuple(lines), remedy)


def _likely_to_compile(snapshot: Snapshot) -> list[str]:
    majors = {major for major, _ in capabilities_in_use(snapshot)}
    spared = {
        "FlashInfer": "flashinfer-jit-cache" in installed(snapshot),
        # `support_deep_gemm` in vllm/platforms/cuda.py starts at Hopper.
        "DeepGEMM": bool(majors) and max(majors) < 9,
    }
    return [user for user in nvcc_users(snapshot) if not spared.get(user)]


def _no_nvcc(snapshot: Snapshot, users: list[str]) -> Finding:
    env = snapshot.env.require()
    variable = next((name for name in ("CUDA_HOME", "CUDA_PATH") if env.get(name)), None)
    return Finding(
        Severity.WARNING,
        f"{' and '.join(users)} would find no nvcc to compile with",
        (
            f"{variable} is {env[variable]}, which has no bin/nvcc"
            if variable
            else "CUDA_HOME is not set, and neither PATH nor /usr/local/cuda has nvcc",
            "Only models and GPUs whose kernels are not prebuilt need it",
        ),
        _another_toolkit(snapshot),
    )


def _another_toolkit(snapshot: Snapshot) -> Remedy:
    runtime = snapshot.torch.require().cuda
    others = [
        toolkit
        for toolkit in snapshot.toolkits.require()
        if toolkit.nvcc and not toolkit.selected_by and "pip" not in toolkit.found_by
        if runtime and toolkit.version and toolkit.version[0] == runtime[0]
    ]
    if others:
        return Remedy("Use the toolkit that is installed", [SetEnv("CUDA_HOME", others[-1].root)])
    return supply_nvcc(snapshot, runtime)


def _lacks(ctx: MatchContext, what: str, install: str) -> Match | None:
    if is_a_build(ctx):
        return None
    advice = f"Install {install}"
    if install == _TOOLKIT and (ctx.within("flashinfer") or ctx.log.has("flashinfer")):
        advice += ". FlashInfer's prebuilt kernels need none, and VLLM_USE_FLASHINFER_SAMPLER=0 "
        advice += "keeps it out of sampling"
    return Match(f"Kernels are compiled as vLLM starts, and {what} is missing", Remedy(advice))
