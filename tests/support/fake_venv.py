"""A real venv holding a vLLM and a torch of a few kilobytes, linked like the real ones."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.support import running
from tests.support.native import library

OLD_ABI_SYMBOL = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"
NEW_ABI_SYMBOL = (
    "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
)
TORCH_SYMBOL = "_ZN2at6detail10empty_cudaEv"
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")

TORCH_INIT = """\
import ctypes, glob, os, sys
here = os.path.dirname(__file__)

def _preload_cuda_deps(folder, pattern):
    found = [f for entry in sys.path for f in glob.glob(f"{entry}/nvidia/{folder}/lib/{pattern}")]
    ctypes.CDLL(found[0])

def _load_global_deps():
    try:
        ctypes.CDLL(here + "/lib/libtorch_global_deps.so", mode=ctypes.RTLD_GLOBAL)
        AFTER_SUCCESS
    except OSError:
        for folder, pattern in {"cuda_runtime": "libcudart.so.*[0-9]"}.items():
            _preload_cuda_deps(folder, pattern)
        ctypes.CDLL(here + "/lib/libtorch_global_deps.so", mode=ctypes.RTLD_GLOBAL)

_load_global_deps()
ctypes.CDLL(glob.glob(here + "/_C.*.so")[0])
"""


class FakeVenv:
    def __init__(self, folder, name="venv", system_site_packages=False):
        self.folder = Path(folder)
        self.root = self.folder / name
        venv.create(self.root, symlinks=True, system_site_packages=system_site_packages)
        self.python = self.root / "bin/python"
        self.site = self.root / "lib/python{}.{}/site-packages".format(*sys.version_info)

    def write(self, path, text=""):
        path = self.site / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def record(self, name, version, *folders, requires=(), headers="", site=None):
        """Write a distribution's metadata, listing whatever is in `folders` now."""
        site = site or self.site
        info = site / f"{name.replace('-', '_')}-{version}.dist-info"
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
        self.write(info / "METADATA", "Metadata-Version: 2.1\n" + "\n".join(lines) + f"\n{headers}")
        files = [f for folder in folders for f in sorted((site / folder).rglob("*")) if f.is_file()]
        rows = [f"{file.relative_to(site)},,{file.stat().st_size}\n" for file in files]
        rows += [f"{info.name}/{file},,\n" for file in ("METADATA", "RECORD")]
        self.write(info / "RECORD", "".join(rows))
        return info

    def forget(self, name):
        for info in self.site.glob(f"{name}-*.dist-info"):
            subprocess.run(["rm", "-r", info], check=True)

    def package(self, name, version, **metadata):
        module = name.replace("-", "_")
        self.write((metadata.get("site") or self.site) / module / "__init__.py", "pass\n")
        return self.record(name, version, module, **metadata)

    def install_stack(self):
        self.install_torch()
        self.install_vllm()
        self.package("transformers", "4.51.3")

    def install_torch(
        self, version="2.6.0", symbols=(OLD_ABI_SYMBOL, TORCH_SYMBOL), cuda=True, preloads=True
    ):
        subprocess.run(["rm", "-rf", self.site / "torch"], check=True)
        self.forget("torch")
        lib, nvidia = self.site / "torch/lib", self.site / "nvidia"
        rpath = "$ORIGIN:$ORIGIN/lib:$ORIGIN/../../nvidia/cuda_runtime/lib"
        rpath += ":$ORIGIN/../../nvidia/cusparse/lib"
        parts = [library(lib / "libc10.so", defines=symbols)]
        runtime = []
        if cuda:
            runtime = [library(nvidia / "cuda_runtime/lib/libcudart.so.12")]
            jit = library(
                nvidia / "nvjitlink/lib/libnvJitLink.so.12",
                versions={"libnvJitLink.so.12": ["__nvJitLinkComplete_12_4"]},
            )
            sparse = library(
                nvidia / "cusparse/lib/libcusparse.so.12",
                calls=["__nvJitLinkComplete_12_4"],
                needs=[jit],
                runpath="$ORIGIN/../../nvjitlink/lib",
            )
            parts.append(library(lib / "libtorch_cuda.so", needs=[sparse, *runtime], rpath=rpath))
            for wheel in ("cuda_runtime", "nvjitlink", "cusparse"):
                self.record(f"nvidia-{wheel}-cu12", "12.4", f"nvidia/{wheel}")
        library(lib / "libtorch_global_deps.so", needs=runtime, rpath=rpath)
        library(self.site / f"torch/_C{SUFFIX}", needs=parts, rpath=rpath)
        step = '_preload_cuda_deps("nvjitlink", "libnvJitLink.so.*[0-9]")'
        self.write(
            "torch/__init__.py",
            TORCH_INIT.replace("AFTER_SUCCESS", step if preloads and cuda else "pass"),
        )
        self.write(
            "torch/version.py",
            f"__version__ = '{version}+{'cu124' if cuda else 'cpu'}'\n"
            f"cuda: Optional[str] = {'12.4' if cuda else None!r}\nhip: Optional[str] = None\n",
        )
        wheels = ["nvidia-cuda-runtime-cu12", "nvidia-cusparse-cu12", "nvidia-nvjitlink-cu12"]
        if cuda:
            self.record("torch", version, "torch", requires=wheels)
        else:
            self.record("torch", f"{version}+cpu", "torch")

    def extension(
        self, path, calls=(OLD_ABI_SYMBOL,), needs=(), cudart="libcudart.so.12", **options
    ):
        """Like vLLM's own, it has no search path and relies on what torch has loaded."""
        names = ["libc10.so", "libtorch_cuda.so", cudart]
        stubs = [library(self.folder / "link-time" / name) for name in names]
        return library(self.site / path, calls=calls, needs=[*stubs, *needs], **options)

    def install_vllm(self, version="0.8.5", main="_C", requires=(), headers="", **extension):
        subprocess.run(["rm", "-rf", self.site / "vllm"], check=True)
        self.forget("vllm")
        self.write("vllm/__init__.py", "pass\n")
        self.write("vllm/platforms/cuda.py", f"import torch\nimport vllm.{main}  # noqa\n")
        self.main_extension = self.extension(f"vllm/{main}.abi3.so", **extension)
        requires = ["torch==2.6.0", "transformers>=4.51.1", *requires]
        self.record("vllm", version, "vllm", requires=requires, headers=headers)

    def check(self, *arguments, **how):
        return running.check("--python", self.root, *arguments, **how)

    def really_loads(self, path=None, **how):
        program = "import sys, ctypes, torch; ctypes.CDLL(sys.argv[1])"
        command = [self.python, "-B", "-c", program, path or self.main_extension]
        return running.run(command, **how).returncode == 0
