"""A comparison in words: one outline, laid out as text or as Markdown."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from doctor.fleet.compared_fields import Weight
from doctor.fleet.differences import Difference
from doctor.fleet.groups import Comparison, Group, SharedCause
from doctor.fleet.member import Member
from doctor.remedies.instructions import Instructions
from doctor.report.markdown import escaped, remedy_lines
from doctor.report.page import BOLD, Page
from doctor.report.wording import counted

_NAMES, _GROUPS, _DIFFERENCES = 6, 10, 8
_HEADINGS = {
    Weight.HIGH: "What vLLM is built on",
    Weight.MEDIUM: "Close to vLLM",
    Weight.LOW: "Used by vLLM",
    Weight.MINOR: "Minor",
}


class _Section(NamedTuple):
    heading: str
    items: Sequence[str | Instructions] = ()


def write_diff(
    comparison: Comparison, unreadable: Sequence[str], page: Page, *, verbose: bool
) -> None:
    for position, (heading, items) in enumerate(_Outline(comparison, verbose).sections(unreadable)):
        if position:
            page.blank()
        page.paragraph(heading, BOLD)
        for item in items:
            if isinstance(item, Instructions):
                page.remedy(item)
            else:
                page.paragraph(item, lead="  - ")


def diff_markdown(comparison: Comparison, unreadable: Sequence[str], *, verbose: bool) -> str:
    lines = []
    for position, (heading, items) in enumerate(_Outline(comparison, verbose).sections(unreadable)):
        lines += ["", f"{'###' if position else '## vllm-doctor:'} {escaped(heading)}", ""]
        for item in items:
            lines += (
                [*remedy_lines(item), ""]
                if isinstance(item, Instructions)
                else [f"- {escaped(item)}"]
            )
    return "\n".join(lines).strip() + "\n"


class _Outline:
    def __init__(self, comparison: Comparison, verbose: bool) -> None:
        self._comparison = comparison
        self._verbose = verbose

    def sections(self, unreadable: Sequence[str]) -> Iterator[_Section]:
        is_pair = sum(len(group.members) for group in self._comparison.groups) == 2
        yield from self._pair() if is_pair else self._fleet()
        if unreadable:
            yield _Section("Not read", self._some(unreadable, _NAMES))

    def _pair(self) -> Iterator[_Section]:
        before, group = self._comparison.baseline, self._comparison.groups[1]
        new = [shared for shared in group.findings if shared.new]
        headline = (
            f"{_count(len(group.differences), 'difference')}, {_count(len(new), 'new finding')}"
        )
        sides = [f"Before: {_described(before)}", f"After: {_described(group.members[0])}"]
        yield _Section(headline.capitalize(), [*sides, *_gaps(group)])
        for heading, changes in groupby(group.differences, _heading):
            yield _Section(heading, self._some([*map(_change, changes)], _DIFFERENCES))
        for shared in new:
            finding = shared.finding
            heading = f"New {finding.severity.value}: {finding.id}"
            yield _Section(heading, [finding.title, finding.instructions])
        kept = [shared.finding for shared in group.findings if not shared.new]
        for heading, findings in (("Found in both", kept), ("No longer found", group.gone)):
            if findings:
                yield _Section(heading, [f"{f.id}: {f.title}" for f in findings])

    def _fleet(self) -> Iterator[_Section]:
        baseline, drifted = self._comparison.baseline, self._comparison.drifted
        own, *others = groups = self._comparison.groups
        machines = _count(sum(len(group.members) for group in groups), "machine")
        verb = "differs" if len(drifted) < 2 else "differ"
        yield _Section(
            f"{machines} in {_count(len(groups), 'stack')}; "
            f"{len(drifted) or 'none'} {verb} from {baseline.name}"
        )
        yield self._group(own, _stack(baseline))
        shown = others if self._verbose else others[:_GROUPS]
        for group in shown:
            yield self._group(group, *self._some([*map(_change, group.differences)], _DIFFERENCES))
        if rest := others[len(shown) :]:
            yield _Section(
                f"And {_count(len(rest), 'more stack')} (--verbose)",
                [self._names([member.name for group in rest for member in group.members])],
            )

    def _group(self, group: Group, *lines: str) -> _Section:
        names = [member.name for member in group.members]
        findings = [self._finding(shared, len(names)) for shared in group.findings]
        heading = f"{_count(len(names), 'machine')}: {self._names(names)}"
        return _Section(heading, [*lines, *_gaps(group), *findings])

    def _finding(self, shared: SharedCause, size: int) -> str:
        finding = shared.finding
        where = "" if len(shared.machines) == size else f" on {self._names(shared.machines)}"
        return f"{finding.severity.value} {finding.id}{where}: {finding.title}"

    def _names(self, names: Sequence[str]) -> str:
        return ", ".join(self._some(names, _NAMES, hint=""))

    def _some(self, items: Sequence[str], most: int, hint: str = " (--verbose)") -> list[str]:
        if self._verbose or len(items) <= most + 1:
            return list(items)
        return [*items[:most], f"and {len(items) - most:,} more{hint}"]


def _heading(change: Difference) -> str:
    return "Named by a new finding" if change.named_by else _HEADINGS[change.weight]


def _change(change: Difference) -> str:
    if change.name.endswith("PATH") and change.before and change.after:
        return f"{change.name}: {_entries(change.before.split(':'), change.after.split(':'))}"
    nothing = {"package": "not installed", "variable": "not set", "import": "its installed folder"}
    sides = (
        nothing.get(change.area, "none") if v is None else v or "empty"
        for v in (change.before, change.after)
    )
    return f"{change.name}: {' -> '.join(sides)}"


def _entries(before: list[str], after: list[str]) -> str:
    """A search path is too long to read twice over."""
    gained = [f"gained {entry or 'an empty entry'}" for entry in after if entry not in before]
    lost = [f"lost {entry or 'an empty entry'}" for entry in before if entry not in after]
    return ", ".join(dict.fromkeys(gained + lost)) or f"reordered, to {':'.join(after)}"


def _gaps(group: Group) -> Iterator[str]:
    areas: dict[str, list[str]] = {}
    for area, reason in group.not_compared.items():
        areas.setdefault(reason, []).append(area)
    return (f"Not compared: {', '.join(names)}, because {why}" for why, names in areas.items())


def _described(member: Member) -> str:
    return member.name + (f", taken {member.taken_at}" if member.taken_at else "")


def _stack(member: Member) -> str:
    named = (value if name == "GPUs" else f"{name} {value}" for name, value in member.stack.items())
    return ", ".join(named) or "nothing is known of its stack"


def _count(number: int, noun: str) -> str:
    return counted(number, noun) if number else f"no {noun}s"
