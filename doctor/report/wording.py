"""What the text and Markdown reports both say."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from doctor.findings import Diagnosis, Finding, Severity
from doctor.snapshot.log import NO_OUTCOME

if TYPE_CHECKING:
    from doctor.report.sections import Section


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in `1 error` and `2 errors`."""
    return f"{number:,} {noun if number == 1 else f'{noun}s'}"


def headline(report: Diagnosis) -> str:
    """The report's first line: its verdict, and how many root causes there are."""
    roots = [finding.severity for finding in report.findings if finding.caused_by is None]
    counts = [
        counted(count, severity.value)
        for severity in (Severity.ERROR, Severity.WARNING)
        if (count := roots.count(severity))
    ]
    found = ", ".join(counts)
    is_open = report.failures == (NO_OUTCOME,)
    why = NO_OUTCOME.partition(";")[0] if is_open else "some checks could not run"
    return {
        "errors": f"Not healthy: {found}",
        "incomplete": f"Incomplete: {why}{f'; {found}' if found else ''}",
        "warnings": f"No errors: {found}",
        "healthy": "No problems found, in the checks that could run"
        if report.not_checked
        else "Healthy: no problems found",
    }[report.verdict]


def with_consequences(report: Diagnosis) -> list[tuple[Finding, list[Finding]]]:
    """Each root cause and what follows from it. Of several with one id, the first takes them."""
    followers: dict[str, list[Finding]] = {}
    for finding in report.findings:
        if finding.caused_by:
            followers.setdefault(finding.caused_by, []).append(finding)
    return [(f, followers.pop(f.id, [])) for f in report.findings if f.caused_by is None]


def gravest_first(sections: "Sequence[Section]") -> "list[Section]":
    """Those with errors, then those with warnings, each in the order of their files."""
    order = ("errors", "warnings", "incomplete", "healthy")
    return sorted(sections, key=lambda section: order.index(section.report.verdict))


def at_its_line(finding: Finding) -> str:
    """Such as `, at compose.yaml:12`. Empty if it is about no line, or its title has that."""
    place = str(finding.location or "")
    return "" if finding.title.startswith(place) else f", at {place}"


def stage_and_owner(finding: Finding) -> str:
    """Such as `Stage: weights. Raised by: vllm`. Empty if neither is known."""
    known = (("Stage", finding.stage), ("Raised by", finding.owner))
    return ". ".join(f"{label}: {value}" for label, value in known if value)


def not_checked_by_reason(report: Diagnosis) -> dict[str, list[str]]:
    reasons: dict[str, list[str]] = {}
    for gap in report.not_checked:
        if gap.id not in reasons.setdefault(gap.reason, []):
            reasons[gap.reason].append(gap.id)
    return reasons
