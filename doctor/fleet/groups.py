"""Sort machines into groups of one stack, and compare each group with a baseline."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from msgspec import Struct

from doctor.findings import Finding, Severity
from doctor.fleet.compared_fields import Weight
from doctor.fleet.differences import Difference, differences, not_compared
from doctor.fleet.member import Member


class SharedCause(Struct, frozen=True):
    """A root cause and the machines that have it. `finding` is that of the first."""

    finding: Finding
    machines: list[str]
    new: bool
    """The baseline does not have it."""


class Group(Struct, frozen=True):
    """Machines with the same stack, and how they differ from the baseline."""

    members: list[Member]
    differences: list[Difference]
    not_compared: dict[str, str]
    findings: list[SharedCause]
    gone: list[Finding]
    """The baseline's root causes that no member has."""

    @property
    def has_new_errors(self) -> bool:
        return any(s.new and s.finding.severity is Severity.ERROR for s in self.findings)


class Comparison(Struct, frozen=True):
    """The result of `diff`. `drifted` names the machines that differ in a way that counts."""

    baseline: Member
    groups: list[Group]
    """The baseline's own comes first."""
    drifted: list[str]


def compare(members: Sequence[Member], *, from_first: bool, strict: bool = False) -> Comparison:
    """Compare machines with the first one, or else with a typical one of the largest group."""
    pair = len(members) == 2
    least = Weight.MINOR if strict or pair else Weight.LOW
    by_stack = defaultdict(list)
    for position, member in enumerate(members):
        by_stack[position if pair else _stack_of(member, least)].append(member)
    alike = list(by_stack.values())
    if not from_first:
        alike.sort(key=lambda group: (-len(group), _errors_in(group)))
    baseline = members[0] if from_first else _typical(alike[0])
    own, *others = (_compare_group(baseline, group, least) for group in alike)
    others.sort(
        key=lambda group: (not group.has_new_errors, _highest_weight(group), len(group.members))
    )
    groups = [own, *others]
    return Comparison(baseline, groups, [n for g in groups for n in _drifted(g, baseline, strict)])


def _stack_of(member: Member, least: Weight) -> Hashable:
    return tuple(
        None
        if isinstance(area, str)
        else frozenset((t.name, t.value) for t in area.values() if t.weight <= least)
        for area in member.areas.values()
    )


def _errors_in(group: Sequence[Member]) -> int:
    return sum(severity is Severity.ERROR for member in group for _, severity in member.causes)


def _typical(group: Sequence[Member]) -> Member:
    counts = Counter(frozenset(member.causes) for member in group)
    return min(group, key=lambda member: (-counts[frozenset(member.causes)], len(member.causes)))


def _compare_group(baseline: Member, members: list[Member], least: Weight) -> Group:
    known = baseline.causes
    shared: dict[tuple[str, Severity], SharedCause] = {}
    for member in members:
        for kind, finding in member.causes.items():
            cause = shared.setdefault(kind, SharedCause(finding, [], kind not in known))
            cause.machines.append(member.name)
    typical = _typical(members)
    return Group(
        members,
        [change for change in differences(baseline, typical) if change.weight <= least],
        not_compared(baseline, typical),
        sorted(shared.values(), key=lambda s: (not s.new, s.finding.severity.rank)),
        [finding for kind, finding in known.items() if kind not in shared],
    )


def _highest_weight(group: Group) -> Weight:
    return min((change.weight for change in group.differences), default=Weight.MINOR)


def _drifted(group: Group, baseline: Member, strict: bool) -> list[str]:
    """A new error counts too: a lost file or GPU leaves every version as it was."""
    unseen = any(isinstance(baseline.areas[area], dict) for area in group.not_compared)
    if _highest_weight(group) < Weight.MINOR or (strict and (group.differences or unseen)):
        return [member.name for member in group.members]
    new = (s for s in group.findings if s.new and (strict or s.finding.severity is Severity.ERROR))
    return list(dict.fromkeys(name for shared in new for name in shared.machines))
