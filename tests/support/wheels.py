"""Real wheels of a few kilobytes, the tiny vLLM and torch among them."""

import base64
import hashlib
import sys
import zipfile
from pathlib import Path

from tests.support.fake_venv import NEW_ABI_SYMBOL, OLD_ABI_SYMBOL, TORCH_SYMBOL, FakeVenv
from tests.support.fat import fat_binary, section
from tests.support.native import library

THIS_PYTHON = "cp{0}{1}-cp{0}{1}-manylinux_2_17_x86_64".format(*sys.version_info)
ANY_PYTHON = "cp38-abi3-manylinux_2_17_x86_64"
CUDA = ["nvidia-cuda-runtime-cu12", "nvidia-cusparse-cu12", "nvidia-nvjitlink-cu12"]
CLI = "import sys\ndef main():\n    print(sys.prefix)\n"


def wheel(folder, name, version, files=None, *, requires=(), tag="py3-none-any", script=None):
    module = name.replace("-", "_")
    files = dict(files or {f"{module}/__init__.py": f"__version__ = {version!r}\n{CLI}"})
    info = f"{module}-{version}.dist-info"
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    files[f"{info}/METADATA"] = "\n".join(["Metadata-Version: 2.1", *lines, ""])
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n"
    if script:
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{script} = {module}:main\n"
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    rows = [f"{name},sha256={digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    path = Path(folder) / f"{module}-{version}-{tag}.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in files.items():
            archive.writestr(zipfile.ZipInfo(member), data)
    return path


def digest(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


class WheelBuilder:
    """Builds wheels by compiling in a scratch venv and packing what is there."""

    def __init__(self, folder):
        self.folder = Path(folder) / "wheels"
        self._scratch = FakeVenv(folder, "scratch")

    def pure(self, name, version, **how):
        return wheel(self.folder, name, version, **how)

    def torch(self, version, *, new_abi=False, cuda=True, preloads=True, local=""):
        symbols = (NEW_ABI_SYMBOL if new_abi else OLD_ABI_SYMBOL, TORCH_SYMBOL)
        self._scratch.install_torch(version, symbols, cuda=cuda, preloads=preloads)
        files, requires = self._files("torch"), CUDA if cuda else ()
        return wheel(
            self.folder, "torch", version + local, files, requires=requires, tag=THIS_PYTHON
        )

    def cuda(self):
        self._scratch.install_torch()
        folders = ("cuda_runtime", "cusparse", "nvjitlink")
        return [
            wheel(self.folder, name, "12.4", self._files(f"nvidia/{folder}"), tag=ANY_PYTHON)
            for name, folder in zip(CUDA, folders, strict=True)
        ]

    def vllm(
        self,
        version,
        torch,
        *,
        requires=(),
        kernels=(),
        cudart=12,
        code="",
        needs_driver=False,
        with_runtime=False,
        more=(),
    ):
        symbol = OLD_ABI_SYMBOL if torch == "2.6.0" else NEW_ABI_SYMBOL
        source = section(fat_binary(*kernels)) if kernels else ""
        runtime = f"libcudart.so.{cudart}"
        driver = [library(self.folder / "link-time/libcuda.so.1")] if needs_driver else []
        # It brings its own, in place of a torch for that CUDA.
        own = {"runpath": "$ORIGIN/../nvidia/cuda_runtime/lib"} if with_runtime else {}
        self._scratch.install_vllm(
            calls=[symbol], source=source, cudart=runtime, needs=driver, **own
        )
        files = self._files("vllm") | {"vllm/__init__.py": code + CLI} | dict(more)
        if with_runtime:
            copy = library(self.folder / "link-time" / runtime).read_bytes()
            files[f"nvidia/cuda_runtime/lib/{runtime}"] = copy
        requires = [f"torch=={torch}", "transformers>=4.51.1", *requires]
        return wheel(
            self.folder, "vllm", version, files, requires=requires, tag=ANY_PYTHON, script="vllm"
        )

    def extension(self, name, version, *, new_abi=False):
        module = name.replace("-", "_")
        self._scratch.write(f"{module}/__init__.py")
        symbol = NEW_ABI_SYMBOL if new_abi else OLD_ABI_SYMBOL
        self._scratch.extension(f"{module}/_C.so", calls=[symbol])
        files = self._files(module)
        return wheel(self.folder, name, version, files, requires=["torch"], tag=THIS_PYTHON)

    def _files(self, folder):
        site = self._scratch.site
        paths = (path for path in (site / folder).rglob("*") if path.is_file())
        return {str(path.relative_to(site)): path.read_bytes() for path in paths}
