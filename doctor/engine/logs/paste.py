"""How far the rules of `check` can be trusted on a pasted report, which tells only some facts."""

from __future__ import annotations

from msgspec.structs import replace

from doctor.analysis.packages import installed_if_known, public_version, satisfies
from doctor.findings import Finding, Severity
from doctor.remedies.packages import on_index
from doctor.remedies.torch import pinned_torch, restore_torch
from doctor.rules.logs.remedies import on_that_machine
from doctor.rules.logs.signatures.drivers import NO_GPU
from doctor.snapshot.log import Log
from doctor.snapshot.model import Snapshot

_DISPROVED_BY_CUDA = ("driver-too-old", "no-gpu-visible")
# A build from source has the same version as the published wheel, and other kernels.
_ASSUME_THE_WHEEL = ("gpu-arch-unsupported", "ptx-too-new", "platform-unsupported")
_ASSUME_NO_VARIABLE = ("mixed-gpus", "pcie-custom-allreduce")
_STABLE_TORCH_ABI = ">=0.24.0.dev0"


def adjust_for_paste(snapshot: Snapshot, log: Log, findings: list[Finding]) -> list[Finding]:
    vllm = installed_if_known(snapshot).get("vllm")
    # A server of another release proves nothing about the one in the report.
    own = (
        run
        for run in log.runs
        if not (vllm and run.vllm) or public_version(vllm.version) == public_version(run.vllm)
    )
    serves = any(run.stage == "serving" for run in own)
    kept = []
    for finding in [*_off_pin(snapshot), *_cpu_torch(snapshot), *findings]:
        if finding.id in _DISPROVED_BY_CUDA and (log.cuda_works or serves):
            continue
        if finding.id == "torch-cpu-build":
            if not _is_for_nvidia(snapshot, log):
                continue
            finding = replace(finding, evidence=("The report names no CUDA that torch uses",))
        if finding.id == "no-gpu-visible" and snapshot.gpus.state == "absent":
            lines = ("The report lists no GPU, and torch finds none",)
            finding = replace(finding, evidence=lines, remedy=NO_GPU)
        if finding.id in _ASSUME_THE_WHEEL:
            finding = _only_a_warning(finding, "That holds if this vLLM is the published wheel")
        elif serves:
            finding = _only_a_warning(finding, "The server came up all the same")
        if finding.id in _ASSUME_NO_VARIABLE and not log.shows_variables:
            unshown = "The text does not show the variables, which may already see to this"
            finding = replace(finding, evidence=(*finding.evidence, unshown))
        kept.append(finding)
    return kept


def _only_a_warning(finding: Finding, why: str) -> Finding:
    if finding.severity is not Severity.ERROR:
        return finding
    return replace(finding, severity=Severity.WARNING, evidence=(*finding.evidence, why))


def _is_for_nvidia(snapshot: Snapshot, log: Log) -> bool:
    """Builds for a CPU, TPU or NPU have a CPU-only torch too, and are healthy."""
    wheels = any(name.startswith("nvidia-nccl") for name in installed_if_known(snapshot))
    return bool(
        snapshot.gpus.value or snapshot.driver.value or (wheels and "topology" in log.holds)
    )


def _cpu_torch(snapshot: Snapshot) -> list[Finding]:
    """For a report that does not show which build of vLLM it is."""
    vllm, torch = installed_if_known(snapshot).get("vllm"), snapshot.torch.value
    if (
        not torch
        or torch.accelerator != "cpu"
        or (vllm and (on_index(vllm) or "cpu" in vllm.version))
    ):
        return []
    title = f"torch {torch.version} is a CPU-only build, on a machine with NVIDIA GPUs"
    remedy = on_that_machine("To use the GPUs, replace it with a CUDA build of the same version")
    return [Finding(Severity.WARNING, title, (), remedy, id="torch-cpu-build")]


def _off_pin(snapshot: Snapshot) -> list[Finding]:
    """With no files to read, versions are all that can tell of an ABI mismatch."""
    vllm, torch = installed_if_known(snapshot).get("vllm"), snapshot.torch.value
    if not (vllm and torch) or satisfies(vllm.version, _STABLE_TORCH_ABI):
        return []
    pin = pinned_torch(snapshot)
    if not pin or public_version(torch.version).split(".")[:2] == pin.split(".")[:2]:
        return []
    return [
        Finding(
            Severity.WARNING,
            f"vLLM {vllm.version} was built for torch {pin}, but {torch.version} is installed",
            ("Its extensions will not load, unless it was compiled from source with this torch",),
            restore_torch(snapshot),
            id="torch-abi-mismatch",
        )
    ]
