"""What differs between two machines, the likeliest cause first."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from msgspec import Struct

from doctor.findings import Finding
from doctor.fleet.compared_fields import Field, Weight
from doctor.fleet.member import Member


class Difference(Struct, frozen=True):
    """One field's two values. None means that a machine does not have the field."""

    area: str
    name: str
    before: str | None
    after: str | None
    weight: Weight
    named_by: str | None
    """The id of a new finding that mentions it."""


def differences(before: Member, after: Member) -> list[Difference]:
    """List those that a new finding mentions first, then by weight and by a version's jump."""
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
            weight = min(field.weight for field in (was, now) if field)
            position, named_by = _first_mention(area, name, now, new)
            change = Difference(area, name, _value(was), _value(now), weight, named_by)
            # NVIDIA's dozen wheels move with torch, and would bury what moved by itself.
            rank = (position, weight, name.startswith("nvidia-"), _parts_in_common(change))
            ranked.append((rank, change))
    return [change for _, change in sorted(ranked, key=lambda entry: entry[0])]


def not_compared(before: Member, after: Member) -> dict[str, str]:
    """Return the areas that one of the machines does not know, each with the reason."""
    return {
        area: fields
        for member in (before, after)
        for area, fields in member.areas.items()
        if isinstance(fields, str)
    }


def _value(field: Field | None) -> str | None:
    return field.value if field else None


def _first_mention(
    area: str, name: str, now: Field | None, findings: Sequence[Finding]
) -> tuple[tuple[int, int], str | None]:
    """Return where a field is first mentioned, titles before evidence, and the root cause's id."""
    for position, finding in enumerate(findings):
        for in_evidence, lines in enumerate(([finding.title], finding.evidence)):
            if any(_mentions(line, area, name, now) for line in lines):
                return (position, in_evidence), finding.caused_by or finding.id
    return (len(findings), 0), None


def _mentions(line: str, area: str, name: str, now: Field | None) -> bool:
    if area == "import":
        return bool(now and _has_words(line, now.value))
    if area in ("library", "variable"):
        return _has_words(line, name)
    # Many packages are named by everyday words, so the new value has to be there too.
    value = now.value.partition("+")[0].partition(" (")[0] if now else None
    return _has_words(line, name) and (value is None or _has_words(line, value))


def _has_words(line: str, words: str) -> bool:
    return words.lower() in line.lower() and bool(
        re.search(rf"(?<![\w.-]){re.escape(words)}(?![\w-]|\.\w)", line, re.I)
    )


def _parts_in_common(change: Difference) -> int:
    """Count a version's unchanged leading parts. An added package seldom harms, so it gets 9."""
    if change.before is None and change.area == "package":
        return 9
    pairs = zip_longest((change.before or "").split("."), (change.after or "").split("."))
    return next((n for n, (was, now) in enumerate(pairs) if was != now), 0)
