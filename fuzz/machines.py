"""Machines with one fault each, from which the snapshot's fuzzer reaches the rules' remedies."""

from collections.abc import Iterator

from doctor.snapshot.cuda import ToolkitCuda
from doctor.snapshot.fact import absent
from doctor.snapshot.kernels import KernelFile, KernelSet, Ptx
from doctor.snapshot.linkage import (
    Binary,
    Library,
    Linkage,
    MissingLibrary,
    MissingSymbol,
    MissingVersion,
    Unreadable,
)
from doctor.snapshot.machine import DriverLibrary, NvmlFault, NvSwitches, Toolkit
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import MissingFiles, NumpyUser, Overwritten, TorchBuild
from doctor.snapshot.python import ImportLocation, VllmImports
from doctor.snapshot.runtime import Cache, Caches, JitTools, VllmVariable
from doctor.snapshot.trials import Trial
from tests.support.snapshots import SITE, dist, gpus, host, machine

_EXTENSION, _COMPANION = f"{SITE}/vllm/_C.abi3.so", f"{SITE}/flash_attn_2_cuda.so"
_STALE = Library("libnccl.so.2", "/opt/libnccl.so.2", "LD_LIBRARY_PATH", None, f"{SITE}/nccl.so")


def machines() -> Iterator[Snapshot]:
    yield machine()
    yield from _with_bad_libraries()
    yield from _with_bad_packages()
    yield from _with_bad_hardware()
    for kind in ("import", "extension", "operators", "cuda", "kernel", "peer", "all-reduce"):
        trial = Trial(kind, "vllm", (0, 1), "raised", ("RuntimeError: no",), ("last words",))
        yield machine(gpus=gpus((8, 6), (8, 6)), trials=(trial,))


def _with_bad_libraries() -> Iterator[Snapshot]:
    for binary in (
        Binary(_EXTENSION, "vllm", "vllm"),
        Binary(_COMPANION, "flash-attn", "companion"),
        Binary(f"{SITE}/torch/_C.so", "torch", "torch"),
    ):
        path, start = binary.path, (binary.path, binary.package, binary.role, ("libtorch.so",))
        lost = (MissingLibrary(name, path) for name in ("libcudart.so.13", "libnuma.so.1"))
        old = (MissingVersion(v, path, "/lib/a.so") for v in ("GLIBC_2.38", "GLIBCXX_3.4.32"))
        for faulty in (
            Binary(*start, missing_libraries=tuple(lost)),
            Binary(*start, missing_versions=tuple(old)),
            Binary(*start, missing_symbols=(MissingSymbol("_ZN3c101fEv", "c10::f()", path),)),
            Binary(*start, missing_symbols=(MissingSymbol("f", "f", path, None, _STALE.path),)),
            Binary(*start, unreadable=(Unreadable(path, "truncated", binary.package),)),
        ):
            linkage = Linkage((faulty,), (_STALE,), binary.role != "torch")
            env = {"LD_LIBRARY_PATH": "/opt"}
            yield machine(dist("flash-attn", "2.7.4"), linkage=linkage, env=env)


def _with_bad_packages() -> Iterator[Snapshot]:
    yield machine(dist("torch", "2.7.0"), dist("transformers", "5.1.0"), dist("torch", "2.6.0"))
    yield machine(dist("numpy", "2.2.0"), numpy_users=(NumpyUser("torch", "/a.so", False),))
    yield machine(torch=TorchBuild("2.6.0+cpu", "cpu"))
    yield machine(interpreter=absent("it does not start"))
    overwritten = (Overwritten("a.so", "vllm"),)
    yield machine(missing_files=(MissingFiles("torch", 2, ("a.py",), True, (), overwritten),))
    checkout = ImportLocation("/srv/vllm", "package", "working directory", "/srv")
    for landing in (checkout, None):
        yield machine(vllm_imports=VllmImports(landing, landing, f"{SITE}/vllm"))
    yield machine(
        env={"VLLM_PORT": "x", "VLLM_PROT": "1"},
        vllm_variables=(VllmVariable("VLLM_PORT", True, "int"), VllmVariable("VLLM_PROT", False)),
    )
    yield machine(
        dist("flashinfer-python", "0.2.5"),
        jit_tools=JitTools(None, "/usr/include/Python.h", False),
        toolkits=(Toolkit("/cuda", ("PATH",), ToolkitCuda((11, 8)), "nvcc", selected_by="PATH"),),
        caches=Caches((Cache("vllm", "/c", "VLLM_CACHE_ROOT", "read-only", 0),), "/spare"),
    )


def _with_bad_hardware() -> Iterator[Snapshot]:
    kernels = (KernelFile("vllm", _EXTENSION, (KernelSet(9, ("80",), (Ptx("80", (8, 7)),)),)),)
    for capability in ((7, 0), (12, 0)):
        yield machine(gpus=gpus(capability), kernel_files=kernels)
    yield machine(gpus=gpus(*[(8, 6)] * 4), host=host(shm_total=1 << 26, shm_free=1 << 26))
    yield machine(gpus=gpus((8, 6), (7, 5)), env={"CUDA_VISIBLE_DEVICES": "0,1,5"}, expect=4)
    yield machine(gpus=gpus((9, 0), (9, 0)), nvswitches=NvSwitches(4, False), host=host(wsl=True))
    yield machine(gpus=absent("none"), nvml_faults=(NvmlFault("version mismatch", 18),))
    compat = "/usr/local/cuda/compat/libcuda.so.530.30"
    yield machine(driver_libraries=(DriverLibrary("libcuda.so.1", compat, "RPATH", "", "530.30"),))
