"""Make a CUDA toolkit out of links into NVIDIA's wheels, so that no library is there twice.

usage: python toolkit.py FOLDER

FOLDER may hold a compiler already. With none there or in the wheels, only the driver's stub is
made: Triton 3.2 links `-lcuda`, and not every container runtime mounts a `libcuda.so`.
FlashInfer looks for `bin/nvcc`, `include`, `lib64/libcudart.so` and `lib64/stubs/libcuda.so`
(`flashinfer/jit/cpp_ext.py`, 0.5.2 and 0.7.3), and DeepGEMM for `bin/cuobjdump`.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PARTS = {"bin": "bin", "include": "include", "lib": "lib64", "nvvm": "nvvm"}
_TEST_KERNEL = "#include <cuda_fp16.h>\n__global__ void twice(half* x) { *x = *x + *x; }\n"


def assemble(root: Path, site: Path) -> bool:
    """Make the toolkit in `root`, and tell whether there was a compiler to make it for."""
    if not ((root / "bin/nvcc").exists() or any(site.glob("nvidia/*/bin/nvcc"))):
        for header in site.glob("triton/backends/nvidia/include/cuda.h"):
            _stub_driver(root, header)
        return False
    for link, target in _links(site):
        if not (root / link).exists():
            (root / link).parent.mkdir(parents=True, exist_ok=True)
            # Relative, since a venv is built beside its final place.
            (root / link).symlink_to(os.path.relpath(target, (root / link).parent))
    (root / "lib").symlink_to("lib64")
    _stub_driver(root, root / "include/cuda.h")
    return True


def _links(site: Path) -> Iterator[tuple[str, Path]]:
    for part, folder in _PARTS.items():
        for path in sorted(site.glob(f"nvidia/*/{part}/*")):
            if not path.name.startswith(("__init__", "__pycache__")):
                yield f"{folder}/{path.name}", path
            # Wheels cannot hold links, so they lack the names that a linker asks for.
            if library := re.fullmatch(r"(lib.+\.so)[.\d]+", path.name):
                yield f"{folder}/{library[1]}", path
    for path in site.glob("triton/backends/nvidia/bin/cuobjdump"):
        yield "bin/cuobjdump", path


def _stub_driver(root: Path, header: Path) -> None:
    """Compile a libcuda to link against. It has every name, or `--as-needed` would drop it."""
    names = re.findall(r"\bcu[A-Z]\w*", header.read_text(errors="replace"))
    source = "".join(
        f"void {name}(void) {{}}\n"
        for name in sorted({n + suffix for n in names for suffix in ("", "_ptds", "_ptsz")})
    )
    stub = root / "lib64/stubs/libcuda.so"
    stub.parent.mkdir(parents=True, exist_ok=True)
    flags = ("-shared", "-fPIC", "-s", "-Wl,-soname,libcuda.so.1")
    subprocess.run(["gcc", *flags, "-o", stub, "-xc", "-"], input=source, text=True, check=True)


def compiles(root: Path) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "trial.cu").write_text(_TEST_KERNEL)
        flags = ("-arch=sm_80", "-shared", "-Xcompiler=-fPIC", "-lcuda")
        return not subprocess.run([root / "bin/nvcc", *flags, "trial.cu"], cwd=scratch).returncode


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    if assemble(folder, Path(sysconfig.get_path("purelib"))) and not compiles(folder):
        sys.exit("nvcc cannot compile a small kernel with these headers and this gcc")
