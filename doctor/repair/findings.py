"""Sort findings by what would mend them."""

from __future__ import annotations

from doctor.findings import Diagnosis, Finding, Severity

ABOUT_PACKAGES = frozenset({
    "broken-install", "companion-abi-mismatch", "cuda-runtime-missing", "dependency-drift",
    "extension-missing", "numpy-abi", "python-unsupported", "requirement-conflict",
    "torch-abi-mismatch", "torch-cpu-build", "transformers-too-new", "transformers-too-old",
    "vllm-missing",
})  # fmt: skip
ABOUT_FIT = frozenset({"driver-too-old", "glibc-too-old", "gpu-arch-unsupported", "ptx-too-new"})
NO_GPU = "no-gpu-visible"


def roots(report: Diagnosis) -> list[Finding]:
    return [f for f in report.findings if f.caused_by is None and f.severity is not Severity.INFO]


def errors(report: Diagnosis) -> list[Finding]:
    return [finding for finding in roots(report) if finding.severity is Severity.ERROR]


def calls_for_packages(finding: Finding) -> bool:
    remedy = finding.remedy
    # PYTHONHOME stops any Python, a new one too.
    if remedy.env or any(command[0] == "unset" for command in remedy.commands):
        return False
    unfit = finding.id in ABOUT_FIT and finding.severity is Severity.ERROR
    return unfit or finding.id in ABOUT_PACKAGES or remedy.rebuild is not None
