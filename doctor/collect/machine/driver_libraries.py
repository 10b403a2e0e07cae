"""Every copy of the driver's libraries that the loader can find, in its order."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import glob

from doctor.binaries.elf import Elf, ElfError
from doctor.binaries.search import Requester, Search
from doctor.collect.machine.system_loader import read_system_loader
from doctor.collect.runtime.context import Context
from doctor.data.libraries import COMPATIBILITY_SWITCH, LIBCUDA, LIBNVML, compatibility_is_on
from doctor.files import read_bytes
from doctor.snapshot.cuda import dotted
from doctor.snapshot.fact import Fact, known, unknown
from doctor.snapshot.machine import DriverLibrary
from doctor.snapshot.packages import TorchBuild

_LARGEST_STUB = 1 << 20
# Each call of the toolkit's stub returns 34, CUDA_ERROR_STUB_LIBRARY: these are the x86 and the
# Arm instruction for that, and the message of NVML's stub. Seen in the stubs of CUDA 12.4.
_STUB_MARKS = (b"\xb8\x22\0\0\0", b"\x40\x04\x80\x52")
_STUB_MESSAGE = b"is a stub library"
_LEAST_STUB_CALLS = 50


def find_driver_libraries(
    python: str, torch: TorchBuild | None, context: Context
) -> Fact[tuple[DriverLibrary, ...]]:
    """Return each libcuda and NVML that `python` could load, the winning copy first."""
    try:
        program = Elf(python)
    except ElfError as error:
        return unknown(f"the loader cannot be modelled for {error}")
    if program.interpreter is None or "musl" in program.interpreter:
        return unknown(f"only glibc's loader is modelled, which {python} lacks")
    origin = os.path.dirname(os.path.realpath(python))
    system = read_system_loader(program.interpreter, context.account)
    search = Search(system, context.env, context.cwd, origin)
    libraries: dict[str, DriverLibrary] = {}
    for name in (LIBCUDA, LIBNVML):
        stem = f"/{name.removesuffix('.1')}"
        preloaded = [(context.absolute(p), "LD_PRELOAD") for p in search.preloads if stem in p]
        searched = search.candidates(name, [Requester(program, origin)])
        copies = _loadable(name, searched, program.machine)
        if name == LIBCUDA:
            added = _loadable(name, _named_by_vllm(torch, context), program.machine)
            # If the loader takes that file anyway, the switch makes no difference.
            copies[:0] = [copy for copy in added if not copies or copy.path != copies[0].path]
        for library in (*_loadable(name, preloaded, program.machine), *copies):
            libraries.setdefault(library.path, library)
    return known(tuple(libraries.values()))


def compat_libraries() -> tuple[DriverLibrary, ...]:
    """Return the forward-compatibility libcuda that a container runtime looks for in an image."""
    paths = sorted(glob("/usr/local/cuda/compat/libcuda.so.*.*"))
    return tuple(_describe(LIBCUDA, path, "NVIDIA's container toolkit") for path in paths)


def _loadable(name: str, found: Iterable[tuple[str, str]], machine: int) -> list[DriverLibrary]:
    """Those that the loader would not pass over. Any other failed read raises `OSError`."""
    libraries = []
    for path, rule in found:
        # It also passes over a file of another architecture, such as a 32-bit one.
        with suppress(PermissionError, ElfError):
            if os.path.isfile(path) and Elf(path).machine == machine:
                libraries.append(_describe(name, path, rule))
    return libraries


def _named_by_vllm(torch: TorchBuild | None, context: Context) -> Iterator[tuple[str, str]]:
    """The order of `_maybe_set_cuda_compatibility_path` in `vllm/env_override.py`, 0.35.0."""
    env = context.env
    if not compatibility_is_on(env):
        return
    folders = (
        env.get("VLLM_CUDA_COMPATIBILITY_PATH"),
        env.get("CONDA_PREFIX") and f"{env['CONDA_PREFIX']}/cuda-compat",
        torch and torch.cuda and f"/usr/local/cuda-{dotted(torch.cuda)}/compat",
    )
    for folder in folders:
        if isinstance(folder, str) and folder and os.path.isdir(context.absolute(folder)):
            yield f"{context.absolute(folder)}/{LIBCUDA}", COMPATIBILITY_SWITCH
            return


def _describe(name: str, path: str, rule: str) -> DriverLibrary:
    real = os.path.realpath(path)
    version = re.search(r"\.so\.(\d{3,4}\.\d+(?:\.\d+)?)$", real)
    folder = os.path.normpath(os.path.dirname(path))
    return DriverLibrary(name, real, rule, folder, version and version[1], _is_stub(real))


def _is_stub(path: str) -> bool:
    if os.path.getsize(path) > _LARGEST_STUB:
        return False
    data = read_bytes(path)
    return _STUB_MESSAGE in data or max(map(data.count, _STUB_MARKS)) >= _LEAST_STUB_CALLS
