"""The report of vLLM's `collect_env`, and of torch's, in the old layout and the new.

    PyTorch version: 2.1.2+cu121
    CUDA used to build PyTorch   : 12.8
    vLLM Version                 : 0.10.1

Its packages and GPUs are read as any other list of them is.
"""

import re
from typing import Literal

from doctor.snapshot.cuda import RuntimeCuda, ToolkitCuda, major_minor
from doctor.snapshot.machine import Host, Toolkit
from doctor.snapshot.packages import TorchBuild
from doctor.snapshot.secrets import REMOVED, is_secret_flag

_VARIABLE = (
    r"(?m)^[ \t]*(?:export )?"
    r"((?:CUDA|NCCL|NVIDIA|PYTORCH|TORCH|VLLM)_\w{1,80}|LD_LIBRARY_PATH|LD_PRELOAD)=(\S*)"
)
_PLATFORMS = {"macOS": "darwin", "Windows": "win32", "Microsoft Windows": "win32"}


def field(text: str, label: str, value: str = r"\d[\w.+]{0,60}") -> str | None:
    """Return the value after `label:`, or None. `N/A` and `Could not collect` give None too."""
    found = re.search(rf"{label} *: *({value})", text) if label in text else None
    return found[1] if found else None


def is_report(text: str) -> bool:
    return any(
        label in text for label in ("PyTorch version", "Is CUDA available", "vLLM Build Flags")
    )


def cuda_works(text: str) -> bool | None:
    """Return what the report says to `Is CUDA available`, if it says anything."""
    said = field(text, "Is CUDA available", "True|False")
    return said == "True" if said else None


def read_torch(text: str, listed: str | None) -> TorchBuild | None:
    """Return the report's torch. `listed` is its version in a list of packages, if any."""
    version = field(text, "PyTorch version") or listed
    if version is None:
        return None
    tag = re.search(r"\+(cpu|rocm|xpu|cu(\d\d)(\d))", version)
    cuda = major_minor(field(text, "CUDA used to build PyTorch") or "")
    cuda = cuda or ((int(tag[2]), int(tag[3])) if tag and tag[2] else None)
    if cuda:
        return TorchBuild(version, "cuda", RuntimeCuda(cuda))
    accelerator: Literal["rocm", "xpu", "cpu"]
    if field(text, "ROCM used to build PyTorch") or "+rocm" in version:
        accelerator = "rocm"
    elif "+xpu" in version:
        accelerator = "xpu"
    elif tag or field(text, "CUDA used to build PyTorch", "None|Could not collect"):
        accelerator = "cpu"
    else:
        return None
    return TorchBuild(version, accelerator)


def read_host(text: str) -> Host | None:
    found = re.search(
        r"\bOS *: *([^\n(]{1,80}?) ?(?:\(.{0,40}?\) )?(?:\((x86_64|aarch64|arm64)\)|$)", text, re.M
    )
    if not (found and is_report(text)):
        return None
    platform = field(text, "Python platform", r"\S{1,200}") or ""
    kernel = re.match(r"Linux-(.+?)-(?:x86_64|aarch64)", platform)
    glibc = field(text, "Libc version", r"glibc-\d+\.\d+")
    return Host(
        found[1],
        kernel[1] if kernel else None,
        found[2],
        glibc.removeprefix("glibc-") if glibc else None,
        wsl="microsoft" in platform.lower(),
        platform=next((v for k, v in _PLATFORMS.items() if found[1].startswith(k)), "linux"),
    )


def read_toolkit(text: str) -> Toolkit | None:
    """Return the report's toolkit. What it calls the runtime version comes from `nvcc`."""
    version = major_minor(field(text, "CUDA runtime version") or "")
    if version is None:
        return None
    return Toolkit("the report's nvcc", ("PATH",), ToolkitCuda(version), "nvcc", selected_by="PATH")


def read_variables(text: str) -> dict[str, str]:
    found = re.findall(_VARIABLE, text)
    return {name: REMOVED if is_secret_flag(name) else value.strip("'\"") for name, value in found}
