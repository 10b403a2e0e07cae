"""How a rule, and a view that several rules share, are declared."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from msgspec import Struct

from doctor.findings import Finding
from doctor.snapshot.model import Snapshot

Judge = Callable[[Snapshot], Iterator[Finding]]


class Rule(Struct, frozen=True):
    id: str
    judge: Judge
    deep: bool = False
    """It has nothing to say without `--deep`."""


def rule(rule_id: str, *, deep: bool = False) -> Callable[[Judge], Rule]:
    return lambda judge: Rule(rule_id, judge, deep)
