"""Compiled packages that do not fit torch or NumPy.

The wording is that of torch, torchvision, torchaudio, torchcodec, xFormers, FlashInfer and NumPy.
"""

from __future__ import annotations

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import package_of
from doctor.data.usage import TORCH_FAMILY, USED_WHEN_PRESENT
from doctor.findings import Remedy
from doctor.rules.logs.remedies import install, on_that_machine, remove
from doctor.rules.logs.signature import Cause, Role, Signatures

signatures = Signatures()

_NEEDED_BY_SOME_VLLM = (*TORCH_FAMILY, "xformers", "flashinfer")


def built_for_another_torch(
    seen: MatchContext, package: str, evidence: tuple[str, ...] = ()
) -> Cause:
    version = seen.version_of("torch")
    torch = f"another torch than the installed {version or 'one'}"
    if package in ("vllm", ""):
        remedy = on_that_machine(
            "Install the torch that this vLLM pins, or rebuild a vLLM that was built from source"
        )
        title = f"{seen.this_vllm if package else 'An extension'} was built for {torch}"
        role = Role.CERTAIN if package and seen.says("vllm._C", "vllm/_C") else None
        return Cause(title, remedy, evidence, "torch-abi-mismatch", role, ("torch-cpu-build",))
    advice = f"Install a build of {package} for this torch"
    if package in USED_WHEN_PRESENT and package not in _NEEDED_BY_SOME_VLLM:
        remedy = remove(seen, package, f"{advice}, or remove it: vLLM does not require it")
    else:
        remedy = on_that_machine(f"{advice}, or the torch that vLLM pins if that was replaced")
    return Cause(
        f"{package} was built for {torch}",
        remedy,
        evidence,
        id="companion-abi-mismatch",
        follows=("torch-cpu-build", "torch-abi-mismatch") * (package in _NEEDED_BY_SOME_VLLM),
    )


@signatures.add(
    "companion-abi-mismatch",
    *("operator torchvision::nms does not exist", "Couldn't load custom C++ ops"),
    *("module 'torchvision' has no attribute 'extension'", "PyTorch and torchvision were compiled"),
)
def torchvision(seen: MatchContext) -> Cause:
    return built_for_another_torch(seen, "torchvision")


@signatures.add("companion-abi-mismatch", "PyTorch and TorchAudio were compiled")
def torchaudio(seen: MatchContext) -> Cause:
    return built_for_another_torch(seen, "torchaudio")


@signatures.add(
    "companion-abi-mismatch",
    *("xFormers can't load C++/CUDA extensions", "xFormers wasn't build with CUDA support"),
)
def xformers(seen: MatchContext) -> Cause:
    return built_for_another_torch(seen, "xformers")


@signatures.add(
    "companion-abi-mismatch",
    *("Could not load this library", "Could not load libtorchcodec"),
    role=Role.ECHO,
)
def library_of_a_companion(seen: MatchContext) -> Cause | None:
    package = package_of(seen.find(r"this library: (\S+)") or "torchcodec")
    if package not in USED_WHEN_PRESENT:
        return None
    advice = f"Install the {package} that goes with this torch and its CUDA"
    advice += ", and FFmpeg" * (package == "torchcodec")
    return Cause(f"The compiled part of {package} does not load", on_that_machine(advice))


@signatures.add("companion-abi-mismatch", "does not match flashinfer version")
def flashinfer_kernels(seen: MatchContext) -> Cause:
    name = "flashinfer-jit-cache" if seen.has("jit-cache version") else "flashinfer-cubin"
    wanted = seen.find(r"match flashinfer version \((\d[\w.]*)")
    if name == "flashinfer-cubin" and wanted:
        remedy = install(seen, f"Install {name} {wanted}", {name: f"=={wanted}"})
    else:
        remedy = remove(seen, name, f"Remove {name}; FlashInfer then builds its own kernels")
    return Cause(f"{name} is not of the same version as flashinfer-python", remedy)


@signatures.add("companion-abi-mismatch", "Requires Flash-Attention version")
def flash_attn_for_xformers(seen: MatchContext) -> Cause:
    summary = "Remove flash-attn: vLLM and xformers each bring their own"
    return Cause("xformers rejects the installed flash-attn", remove(seen, "flash-attn", summary))


@signatures.add("companion-abi-mismatch", "Cannot access data pointer of Tensor that doesn't have")
def deep_gemm_without_storage(seen: MatchContext) -> Cause | None:
    """deepseek-ai/DeepGEMM#330. Unrelated code raises the same, so DeepGEMM must be in the log."""
    in_frames = any("deep_gemm" in f"{f.path} {f.function}" for f in seen.log.frames)
    if not (in_frames or (not seen.entry.frames and seen.log.has("deep_gemm", "DeepGEMM"))):
        return None
    return Cause(
        "DeepGEMM sees tensors without storage, as it does when built for another torch",
        Remedy(
            "Run without DeepGEMM. To keep it, rebuild it against the installed torch, or remove "
            "an installed deep_gemm that hides the one in newer vLLM releases",
            env={"VLLM_USE_DEEP_GEMM": "0"},
        ),
        ("In deepseek-ai/DeepGEMM#330, rebuilding the same commit cured this error",),
    )


@signatures.add(
    "numpy-abi",
    *("compiled using NumPy 1.x", "numpy.core.multiarray failed to import", "_ARRAY_API not found"),
    *("downgrade to 'numpy<2'", "numpy.dtype size changed", "Numpy is not available"),
    "_multiarray_umath failed to import",
)
def numpy_abi(seen: MatchContext) -> Cause:
    summary = (
        "Go back to NumPy 1. If this vLLM requires NumPy 2, upgrade the package in the traceback "
        "instead"
    )
    return Cause(
        "A compiled package was built for another major version of numpy than the installed one",
        install(seen, summary, {"numpy": "<2"}),
    )
