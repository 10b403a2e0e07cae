"""torch has no CUDA support, and vLLM was built for CUDA.

Installers pick a CPU torch on Arm, from PyTorch's CPU index, and with
`--torch-backend=auto` when they see no GPU, as in an image build.

Seen as: `libtorch_cuda.so: cannot open shared object file`
Remedy: reinstall the same torch as a CUDA build.
Source: `torch/version.py`, and the libraries that vLLM's extensions need.
"""

from collections.abc import Iterator

from doctor.analysis.link_faults import evidence, known_faults_of
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import installed_if_known, on_index, vllm_distribution
from doctor.analysis.stack import describe_vllm
from doctor.findings import Cause, Clue, Finding, Match, Priority, Severity, Tag
from doctor.remedies.actions import Remedy, RunDoctor
from doctor.remedies.torch import restore_torch
from doctor.snapshot.log import Log
from doctor.snapshot.model import Snapshot
from doctor.symptoms.loader import MISSING_LIBRARY

cause = Cause(
    "torch-cpu-build",
    __doc__,
    order=50,
    tags=Tag.FIXED_BY_PACKAGES
    | Tag.FIXED_BY_VLLM_WHEEL
    | Tag.WRONG_TORCH
    | Tag.BREAKS_IMPORT
    | Tag.BREAKS_EXTENSION
    | Tag.BREAKS_CUDA
    | Tag.HIDES_GPUS,
    priority=Priority.NO_GPU,
)

_TORCH_WITH_CUDA = Remedy(
    "Replace torch with the CUDA build of the same version", [RunDoctor("check")]
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    torch = snapshot.torch.require()
    if torch.accelerator != "cpu":
        return
    faults = known_faults_of(snapshot, "cpu-torch")
    linkage = snapshot.linkage.value
    examined = linkage and any(binary.role == "vllm" for binary in linkage.binaries)
    # Builds for other hardware carry a local version, such as +cpu.
    if faults or (not examined and on_index(vllm_distribution(snapshot))):
        yield Finding(
            Severity.ERROR,
            f"torch {torch.version} is a CPU-only build, but {describe_vllm(snapshot)} needs CUDA",
            ("torch/version.py names no CUDA version", *evidence(faults)),
            restore_torch(snapshot),
        )


cause.fixed_signature(
    "Torch not compiled with CUDA enabled",
    "not linked with support for cuda devices",
    "'torch._C' has no attribute '_cuda_",
    "doesn't have NCCL built in",
    example="AssertionError: Torch not compiled with CUDA enabled",
    title="torch is a CPU-only build, and vLLM asks it for CUDA",
    remedy=_TORCH_WITH_CUDA,
)


@cause.symptom(
    MISSING_LIBRARY,
    "torch-cuda",
    example="ImportError: libtorch_cuda.so: cannot open shared object file",
)
def _no_cuda_part(ctx: MatchContext, clue: Clue[str]) -> Match:
    return Match(f"torch has no {clue.name}: it is a CPU-only build", _TORCH_WITH_CUDA)


def check_pasted_report(snapshot: Snapshot) -> list[Finding]:
    """Warn of a CPU-only torch in a report that does not show which build of vLLM it has."""
    vllm, torch = installed_if_known(snapshot).get("vllm"), snapshot.torch.value
    if (
        not torch
        or torch.accelerator != "cpu"
        or (vllm and (on_index(vllm) or "cpu" in vllm.version))
    ):
        return []
    title = f"torch {torch.version} is a CPU-only build, on a machine with NVIDIA GPUs"
    remedy = Remedy(
        "To use the GPUs, replace it with a CUDA build of the same version", [RunDoctor("check")]
    )
    return [cause.label(Finding(Severity.WARNING, title, (), remedy))]


def is_for_nvidia(snapshot: Snapshot, log: Log) -> bool:
    """Whether a report is of an NVIDIA machine. Elsewhere a CPU-only torch is healthy."""
    wheels = any(name.startswith("nvidia-nccl") for name in installed_if_known(snapshot))
    return bool(
        snapshot.gpus.value or snapshot.driver.value or (wheels and "topology" in log.holds)
    )
