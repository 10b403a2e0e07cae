"""How far the rules of `check` can be trusted on a pasted report, which tells only some facts."""

from msgspec.structs import replace

from doctor.analysis.packages import installed_if_known, public_version
from doctor.causes.binaries import torch_abi_mismatch
from doctor.causes.driver import no_gpu_visible
from doctor.causes.packages import torch_cpu_build
from doctor.findings import Finding, Severity, Tag
from doctor.snapshot.log import Log
from doctor.snapshot.model import Snapshot


def adjust_for_paste(snapshot: Snapshot, log: Log, findings: list[Finding]) -> list[Finding]:
    """Drop or soften the rules' findings where pasted text cannot prove them."""
    vllm = installed_if_known(snapshot).get("vllm")
    # A server of another release proves nothing about the one in the report.
    own = (
        run
        for run in log.runs
        if not (vllm and run.vllm) or public_version(vllm.version) == public_version(run.vllm)
    )
    serves = any(run.stage == "serving" for run in own)
    kept = []
    by_version = torch_abi_mismatch.check_pasted_report(snapshot)
    by_version += torch_cpu_build.check_pasted_report(snapshot)
    for finding in (*by_version, *findings):
        if Tag.DISPROVED_BY_CUDA in finding.tags and (log.cuda_works or serves):
            continue
        if finding.id == torch_cpu_build.cause.id:
            if not torch_cpu_build.is_for_nvidia(snapshot, log):
                continue
            finding = replace(finding, evidence=("The report names no CUDA that torch uses",))
        if finding.id == no_gpu_visible.cause.id and snapshot.gpus.state == "absent":
            finding = no_gpu_visible.for_pasted_report(finding)
        if Tag.ASSUMES_WHEEL in finding.tags:
            finding = _only_a_warning(finding, "That holds if this vLLM is the published wheel")
        elif serves:
            finding = _only_a_warning(finding, "The server came up all the same")
        if Tag.ASSUMES_NO_VARIABLE in finding.tags and not log.shows_variables:
            unshown = "The text does not show the variables, which may already see to this"
            finding = replace(finding, evidence=(*finding.evidence, unshown))
        kept.append(finding)
    return kept


def _only_a_warning(finding: Finding, why: str) -> Finding:
    if finding.severity is not Severity.ERROR:
        return finding
    return replace(finding, severity=Severity.WARNING, evidence=(*finding.evidence, why))
