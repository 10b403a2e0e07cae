"""Put a forward-compatibility libcuda, or a toolkit, into an environment."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from subprocess import CalledProcessError

from doctor.collect.runtime.context import Context
from doctor.collect.runtime.venv_variables import EnvOverride
from doctor.data.cuda_compat import COMPAT
from doctor.process.child import NoAnswer
from doctor.process.program import Program
from doctor.repair.cuda import toolkit
from doctor.repair.cuda.compiler import compiler_pins
from doctor.repair.errors import RepairError
from doctor.repair.locks.sources import Sources
from doctor.repair.locks.web import Web
from doctor.repair.plan import CudaParts
from doctor.repair.venvs.files import remove_tree
from doctor.snapshot.cuda import dotted

TOOLKIT = "cuda-toolkit"
"""Its folder in the environment."""

# Not /dev/nvidiactl: run as root, libcuda makes that file even where there is no driver.
KERNEL_DRIVER = "/proc/driver/nvidia"
_CU_INIT = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
_INIT_TIMEOUT = 120.0


def folders_of(parts: CudaParts, root: Path) -> list[Path]:
    return [root / name for name, part in zip((COMPAT, TOOLKIT), parts, strict=True) if part]


def overrides_for(parts: CudaParts, root: Path) -> Iterator[EnvOverride]:
    """Yield the variables by which the environment at `root` finds them."""
    if parts.compat:
        yield {
            "name": "LD_LIBRARY_PATH",
            "drop": [],
            "first": [str(root / COMPAT)],
            "drivers": list(parts.compat.drivers),
            "for": COMPAT,
        }
    if parts.nvcc:
        yield {"name": "CUDA_HOME", "always": True, "value": str(root / TOOLKIT), "for": TOOLKIT}


def supply(parts: CudaParts, site: Path, sources: Sources, say: Callable[[str], object]) -> None:
    """Fetch and unpack them in the environment that holds `site`, in place of any earlier ones."""
    root = site.parents[2]
    for folder in folders_of(parts, root):
        remove_tree(folder)
    if parts.compat:
        _fetch([(parts.compat.path, parts.compat.sha256)], root / COMPAT, sources, say)
    if not parts.nvcc:
        return
    if pins := compiler_pins(parts.nvcc, os.uname().machine):
        lines = (line.partition(" ")[::2] for line in pins.read_text().splitlines())
        _fetch(lines, root / TOOLKIT, sources, say)
    say("Compiling a small kernel with it")
    try:
        works = toolkit.assemble(root / TOOLKIT, site) and toolkit.compiles(root / TOOLKIT)
    except (CalledProcessError, FileNotFoundError) as error:
        raise RepairError(f"nvcc needs gcc and g++, and cannot be set up: {error}") from None
    if not works:
        raise RepairError(f"nvcc {dotted(parts.nvcc)} cannot compile here; its reason is above")


def try_cu_init(python: str, context: Context) -> str:
    """Return what became of starting CUDA through the new libcuda. Raises if that fails."""
    if not os.path.exists(KERNEL_DRIVER):
        return "cuInit has not been tried with the new libcuda, as no NVIDIA driver is loaded"
    command = [python, "-B", "-c", _CU_INIT]
    try:
        answer = Program(command, _INIT_TIMEOUT, context.env, context.cwd, context.account).output()
    except NoAnswer as error:
        raise RepairError(f"cuInit fails with the new libcuda: {error}") from None
    if (code := answer.decode(errors="replace").split()[-1]) != "0":
        raise RepairError(f"cuInit fails with the new libcuda, with CUDA error {code}")
    return "cuInit succeeds with the new libcuda"


def _fetch(
    pins: Iterable[tuple[str, str]], folder: Path, sources: Sources, say: Callable[[str], object]
) -> None:
    from doctor.repair.cuda.conda_packages import channel_address, unpack

    channel = channel_address(sources.env)
    sources.announce(channel)
    for path, digest in pins:
        say(f"Fetching {path}")
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch, Path(path).name)
            Web(sources, channel).download(f"{channel}/{path}", archive, [f"sha256:{digest}"])
            unpack(archive.read_bytes(), folder)
