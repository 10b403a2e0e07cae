"""The types with which a cause is declared and reported."""

from doctor.findings.cause import Cause
from doctor.findings.finding import Argv, Diagnosis, Finding, NotChecked, Rebuild, Remedy, Severity

Instructions = Remedy

__all__ = [
    "Argv",
    "Cause",
    "Diagnosis",
    "Finding",
    "Instructions",
    "NotChecked",
    "Rebuild",
    "Remedy",
    "Severity",
]
