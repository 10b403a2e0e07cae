"""What differs between two machines, the most suspect first."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import zip_longest

from msgspec import Struct

from doctor.findings import Finding
from doctor.fleet.compared_fields import Trait, Weight
from doctor.fleet.member import Member


class Difference(Struct, frozen=True):
    area: str
    name: str
    before: str | None
    after: str | None
    weight: Weight
    named_by: str | None
    """The id of a new finding that speaks of it."""


def differences(before: Member, after: Member) -> list[Difference]:
    """Those that a new finding names; then by weight; then by the size of a version's step."""
    known = {(finding.id, finding.title) for finding in before.findings}
    new = [finding for finding in after.findings if (finding.id, finding.title) not in known]
    ranked = []
    for area, ours in before.areas.items():
        theirs = after.areas[area]
        if isinstance(ours, str) or isinstance(theirs, str):
            continue
        for name in sorted(ours.keys() | theirs.keys()):
            was, now = ours.get(name), theirs.get(name)
            if _value(was) == _value(now):
                continue
            weight = min(trait.weight for trait in (was, now) if trait)
            place, named_by = _first_mention(area, name, now, new)
            change = Difference(area, name, _value(was), _value(now), weight, named_by)
            # NVIDIA's dozen wheels move with torch, and would bury what moved by itself.
            rank = (place, weight, name.startswith("nvidia-"), _parts_in_common(change))
            ranked.append((rank, change))
    return [change for _, change in sorted(ranked, key=lambda entry: entry[0])]


def not_compared(before: Member, after: Member) -> dict[str, str]:
    """By area, the reason."""
    return {
        area: traits
        for member in (before, after)
        for area, traits in member.areas.items()
        if isinstance(traits, str)
    }


def _value(trait: Trait | None) -> str | None:
    return trait.value if trait else None


def _first_mention(
    area: str, name: str, now: Trait | None, findings: Sequence[Finding]
) -> tuple[tuple[int, int], str | None]:
    """Where it ranks, and the id of the root cause. A title counts for more than evidence."""
    for position, finding in enumerate(findings):
        for in_evidence, lines in enumerate(([finding.title], finding.evidence)):
            if any(_speaks_of(line, area, name, now) for line in lines):
                return (position, in_evidence), finding.caused_by or finding.id
    return (len(findings), 0), None


def _speaks_of(line: str, area: str, name: str, now: Trait | None) -> bool:
    if area == "import":
        return bool(now and _holds(line, now.value))
    if area in ("library", "variable"):
        return _holds(line, name)
    # Many packages are named by everyday words, so the new value has to be there too.
    value = now.value.partition("+")[0].partition(" (")[0] if now else None
    return _holds(line, name) and (value is None or _holds(line, value))


def _holds(line: str, words: str) -> bool:
    return words.lower() in line.lower() and bool(
        re.search(rf"(?<![\w.-]){re.escape(words)}(?![\w-]|\.\w)", line, re.I)
    )


def _parts_in_common(change: Difference) -> int:
    """0 for another major version or a removal. An addition seldom breaks what worked."""
    if change.before is None and change.area == "package":
        return 9
    pairs = zip_longest((change.before or "").split("."), (change.after or "").split("."))
    return next((n for n, (was, now) in enumerate(pairs) if was != now), 0)
