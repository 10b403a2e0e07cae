"""Sort findings by what would mend them."""

from doctor.findings import Diagnosis, Finding, Severity, Tag
from doctor.remedies.actions import SetEnv, UnsetInShell
from doctor.remedies.render.rebuild import package_goals


def roots(report: Diagnosis) -> list[Finding]:
    """The errors and warnings that follow from no other finding."""
    return [f for f in report.findings if f.caused_by is None and f.severity is not Severity.INFO]


def errors(report: Diagnosis) -> list[Finding]:
    """The errors that follow from no other finding."""
    return [finding for finding in roots(report) if finding.severity is Severity.ERROR]


def calls_for_packages(finding: Finding) -> bool:
    """Whether a venv with other packages would mend this finding."""
    # A variable such as PYTHONHOME holds for a new venv too.
    if any(isinstance(action, SetEnv | UnsetInShell) for action in finding.remedy.actions):
        return False
    incompatible = Tag.INCOMPATIBLE_MACHINE in finding.tags and finding.severity is Severity.ERROR
    return (
        incompatible or Tag.FIXED_BY_PACKAGES in finding.tags or any(package_goals(finding.remedy))
    )
