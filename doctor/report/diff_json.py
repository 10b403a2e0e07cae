"""A comparison as JSON."""

from collections.abc import Sequence

from doctor.fleet.groups import Comparison, Group
from doctor.report import documents
from doctor.report.as_json import finding_document

SCHEMA = 1


def diff_json(comparison: Comparison, unreadable: Sequence[str]) -> str:
    groups = [_group(group) for group in comparison.groups]
    baseline, drifted = comparison.baseline.name, comparison.drifted
    return documents.as_json(documents.Comparison(SCHEMA, baseline, drifted, groups, [*unreadable]))


def _group(group: Group) -> documents.Group:
    return documents.Group(
        machines=[member.name for member in group.members],
        stack=group.members[0].stack,
        differences=[
            documents.Difference(
                d.area, d.name, d.before, d.after, d.weight.name.lower(), d.named_by
            )
            for d in group.differences
        ],
        not_compared=[documents.NotCompared(*gap) for gap in group.not_compared.items()],
        findings=[
            documents.SharedFinding(finding_document(shared.finding), shared.machines, shared.new)
            for shared in group.findings
        ],
        gone=[finding_document(finding) for finding in group.gone],
    )
