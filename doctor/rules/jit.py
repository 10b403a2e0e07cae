"""Whether kernels can be compiled as vLLM runs, and kept."""

from __future__ import annotations

from collections.abc import Iterator

from doctor.analysis.gpus import capabilities_in_use
from doctor.analysis.jit import nvcc_users, selected_toolkit
from doctor.analysis.packages import installed, vllm_distribution
from doctor.analysis.sizes import MIB, amount
from doctor.analysis.stack import require_nvidia
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.system import apt_install
from doctor.rules.rule import rule
from doctor.snapshot.cuda import dotted
from doctor.snapshot.model import Snapshot
from doctor.snapshot.runtime import Cache, JitTools

_FULL, _LOW = 1 * MIB, 256 * MIB


@rule("jit-toolchain-missing")
def jit_toolchain_missing(snapshot: Snapshot) -> Iterator[Finding]:
    """A tool that just-in-time kernel builds need is not there.

    Triton, which every launch uses, compiles a small C module and so needs a C compiler and
    `Python.h`, unless its cache has the module already. FlashInfer and DeepGEMM need nvcc, but
    only for some models and GPUs.

    Seen as: `Failed to find C compiler`, `Python.h: No such file or directory`,
    `Could not find nvcc`
    Remedy: install the missing tool.
    Source: `triton/runtime/build.py`, and `flashinfer/jit/cpp_ext.py`.
    """
    vllm_distribution(snapshot)
    require_nvidia(snapshot)
    users = _likely_to_compile(snapshot)
    if {"triton", "pytorch-triton"} & installed(snapshot).keys():
        yield from _for_triton(snapshot, snapshot.jit_tools.require())
    if users and selected_toolkit(snapshot) is None:
        yield _no_nvcc(snapshot, users)
    elif "FlashInfer" in users and not snapshot.jit_tools.require().ninja:
        yield Finding(
            Severity.WARNING,
            "FlashInfer cannot compile kernels without ninja",
            ("Neither PATH nor the environment has it",),
            Remedy("Install ninja", apt_install(snapshot.host.value, ["ninja-build"])),
        )


@rule("cache-unwritable")
def cache_unwritable(snapshot: Snapshot) -> Iterator[Finding]:
    """A folder where compiled kernels are kept is read-only or full.

    vLLM, Triton and FlashInfer each write one, by default under the home folder. A folder that
    is filled already may be enough, so that is only a warning.

    Seen as: `Permission denied: '/.cache'`, `Read-only file system`, `No space left on device`
    Remedy: point the cache at a folder that can be written.
    Source: `VLLM_CACHE_ROOT` in `vllm/envs.py`, `triton/runtime/cache.py` and
    `flashinfer/jit/env.py`.
    """
    vllm_distribution(snapshot)
    caches = snapshot.caches.require()
    bad = [cache for cache in caches.folders if _trouble(cache)]
    if not bad:
        return
    blocked = [cache for cache in bad if cache.problem or (cache.free or 0) < _FULL]
    owners = " and ".join(cache.owner for cache in blocked or bad)
    variables = ", ".join(cache.variable for cache in bad)
    spare = caches.spare
    yield Finding(
        Severity.error_if(any(not cache.filled for cache in blocked)),
        f"{owners} cannot write compiled kernels" if blocked else f"{owners} may run out of disk",
        tuple(f"{cache.path}: {_trouble(cache)}" for cache in bad),
        Remedy(
            "Keep them elsewhere. Make the folder as the user who runs vLLM",
            (("mkdir", "-m", "700", spare),),
            {cache.variable: f"{spare}/{cache.owner.lower()}" for cache in bad},
        )
        if spare
        else Remedy(f"Point {variables} at a folder that the launch can write to, with room"),
    )


def _likely_to_compile(snapshot: Snapshot) -> list[str]:
    majors = {major for major, _ in capabilities_in_use(snapshot)}
    spared = {
        "FlashInfer": "flashinfer-jit-cache" in installed(snapshot),
        # `support_deep_gemm` in vllm/platforms/cuda.py starts at Hopper.
        "DeepGEMM": bool(majors) and max(majors) < 9,
    }
    return [user for user in nvcc_users(snapshot) if not spared.get(user)]


def _trouble(cache: Cache) -> str | None:
    low = cache.free is not None and cache.free < _LOW
    return cache.problem or (f"{amount(cache.free or 0)} free" if low else None)


def _for_triton(snapshot: Snapshot, tools: JitTools) -> Iterator[Finding]:
    named, caches = snapshot.env.require().get("CC"), snapshot.caches.value
    # An image may come with the module built already.
    warm = caches and any(cache.owner == "Triton" and cache.filled for cache in caches.folders)
    severity = Severity.error_if(not warm)
    if tools.compiler is None and named is not None:
        yield Finding(
            severity,
            "Triton's C compiler does not exist",
            (f"CC is {named!r}, which is not a program",),
            Remedy("Let Triton look for gcc or clang", env={"CC": ""}),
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
        packages += [f"python{version}-dev"] * tools.python_header.startswith("/usr/include/")
    if lacks:
        missing = " and ".join(lacks)
        remedy = Remedy(f"Install {missing}", apt_install(snapshot.host.value, packages))
        yield Finding(severity, f"Triton cannot compile without {missing}", tuple(lines), remedy)


def _no_nvcc(snapshot: Snapshot, users: list[str]) -> Finding:
    env, runtime = snapshot.env.require(), snapshot.torch.require().cuda
    variable = next((name for name in ("CUDA_HOME", "CUDA_PATH") if env.get(name)), None)
    others = [
        toolkit
        for toolkit in snapshot.toolkits.require()
        if toolkit.nvcc and "pip" not in toolkit.found_by
        if runtime and toolkit.version and toolkit.version[0] == runtime[0]
    ]
    wanted = f"the CUDA {dotted(runtime)} toolkit" if runtime else "the CUDA toolkit"
    return Finding(
        Severity.WARNING,
        f"{' and '.join(users)} would find no nvcc to compile with",
        (
            f"{variable} is {env[variable]}, which has no bin/nvcc"
            if variable
            else "CUDA_HOME is not set, and neither PATH nor /usr/local/cuda has nvcc",
            "Only models and GPUs whose kernels are not prebuilt need it",
        ),
        Remedy("Use the toolkit that is installed", env={"CUDA_HOME": others[-1].root})
        if others
        else Remedy(f"Install {wanted}, without its driver, and point CUDA_HOME at it"),
    )
