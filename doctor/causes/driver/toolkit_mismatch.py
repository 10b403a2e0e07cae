"""A just-in-time build would use an nvcc that does not fit torch or the GPUs.

Prebuilt wheels bring their own CUDA runtime and need no toolkit, so an old one that nothing
uses is no fault. FlashInfer and DeepGEMM do compile kernels as they run, with the first of
`CUDA_HOME`, `CUDA_PATH`, the nvcc on `PATH` and `/usr/local/cuda`.

Seen as: `Unsupported gpu architecture`, `CUDA compiler and CUDA toolkit headers are
incompatible`
Remedy: point `CUDA_HOME` at a toolkit of torch's CUDA version, or let `fix --nvcc` supply one.
Source: `get_cuda_path` in `flashinfer/jit/cpp_ext.py`, and `vllm/utils/deep_gemm.py`.
"""

from collections.abc import Iterator

from doctor.analysis.gpus import capabilities_in_use
from doctor.analysis.jit import nvcc_users, selected_toolkit
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.stack import require_nvidia, vllm_cuda_major
from doctor.causes.binaries import torch_abi_mismatch
from doctor.causes.driver import gpu_arch_unsupported
from doctor.data.cuda import LEAST_TOOLKIT, OLDEST_CAPABILITY
from doctor.findings import Cause, Finding, Match, Priority, Severity
from doctor.remedies.actions import Remedy, SetEnv
from doctor.remedies.toolkit import supply_nvcc
from doctor.snapshot.cuda import RuntimeCuda, dotted
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Toolkit
from doctor.snapshot.model import Snapshot

cause = Cause("toolkit-mismatch", __doc__, order=560, priority=Priority.TOOLCHAIN)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    require_nvidia(snapshot)
    users = nvcc_users(snapshot)
    toolkit = selected_toolkit(snapshot) if users else None
    if toolkit is None or (runtime := snapshot.torch.require().cuda) is None:
        return
    if toolkit.version is None:
        raise NotKnown(toolkit.problem or "the toolkit's version is not known", failed=True)
    capabilities = capabilities_in_use(snapshot)
    if reasons := list(_incompatibilities(toolkit, runtime, capabilities)):
        follows = [gpu_arch_unsupported.cause]
        # With the torch that vLLM was built for, this toolkit would be of the right major.
        if vllm_cuda_major(snapshot) == toolkit.version[0] != runtime[0]:
            follows.append(torch_abi_mismatch.cause)
        yield Finding(
            Severity.WARNING,
            f"{' and '.join(users)} would compile with CUDA {dotted(toolkit.version)}, "
            "which does not fit",
            (*reasons, f"The toolkit is {toolkit.root}, chosen by {toolkit.selected_by}"),
            _choose_another(snapshot, runtime, capabilities),
            tuple(follows),
        )


@cause.signature(
    "Unsupported gpu architecture",
    "toolkit headers are incompatible",
    "Unsupported .version",
    "does not support .target",
    "mismatches the version that was used to compile PyTorch",
    "NVCC version should be",
    "is not defined for option 'gpu-",
    "nvcc fatal : Unknown option",
    "requires CUDA >=",
    "NVCC version must be",
    "Triton only support CUDA",
    "Unknown CUDA arch",
    "namespace 'cuda::ptx' has no member",
    "is not defined for option 'std'",
    example="nvcc fatal   : Unsupported gpu architecture 'compute_120a'",
)
def _other_toolkit(ctx: MatchContext) -> Match:
    torch = ctx.snapshot.torch.value
    cuda = f"CUDA {dotted(torch.cuda)}" if torch and torch.cuda else "torch's CUDA version"
    advice = f"Point CUDA_HOME and PATH at a toolkit of {cuda} that knows this GPU"
    if ctx.has("ptxas"):
        advice += ". Triton has a ptxas of its own, which TRITON_PTXAS_PATH replaces"
    return Match("The CUDA compiler (nvcc or ptxas) does not fit torch or the GPU", Remedy(advice))


cause.fixed_signature(
    "unsupported GNU version",
    example="error: #error -- unsupported GNU version!",
    title="gcc is newer than this CUDA toolkit's nvcc accepts",
    remedy=Remedy("Name an older gcc in CC and CUDAHOSTCXX, or use a newer toolkit"),
)


def _incompatibilities(
    toolkit: Toolkit, runtime: RuntimeCuda, capabilities: set[tuple[int, int]]
) -> Iterator[str]:
    version = toolkit.version or (0, 0)
    if version[0] != runtime[0]:
        yield f"torch loads CUDA {dotted(runtime)}, another major version"
    if toolkit.headers and toolkit.headers != version:
        yield f"Its headers are those of CUDA {dotted(toolkit.headers)}"
    for capability in sorted(capabilities):
        gpu = f"compute capability {dotted(capability)}"
        if version < (least := LEAST_TOOLKIT.get(capability, (0, 0))):
            yield f"Compiling for {gpu} takes CUDA {dotted(least)} or newer"
        if capability < OLDEST_CAPABILITY.get(version[0], (0, 0)):
            yield f"It can no longer compile for {gpu}"


def _choose_another(
    snapshot: Snapshot, runtime: RuntimeCuda, capabilities: set[tuple[int, int]]
) -> Remedy:
    fitting = {
        toolkit.version: toolkit
        for toolkit in snapshot.toolkits.require()
        # pip's folder lacks the lib64 and libcudart.so that FlashInfer links with.
        if toolkit.version and toolkit.nvcc and "pip" not in toolkit.found_by
        if not any(_incompatibilities(toolkit, runtime, capabilities))
    }
    if not fitting:
        least = max([runtime, *(LEAST_TOOLKIT.get(c, (0, 0)) for c in capabilities)])
        return supply_nvcc(snapshot, least)
    best = min(fitting, key=lambda version: abs(version[1] - runtime[1]))
    return Remedy(f"Compile with CUDA {dotted(best)}", [SetEnv("CUDA_HOME", fitting[best].root)])
