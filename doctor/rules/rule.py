"""How a rule, and a view that several rules share, are declared."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import TypeVar

from msgspec import Struct

from doctor.rules.finding import Finding
from doctor.snapshot.model import Snapshot

T = TypeVar("T")
Judge = Callable[[Snapshot], Iterator[Finding]]


class Rule(Struct, frozen=True):
    id: str
    judge: Judge
    deep: bool = False
    """It has nothing to say without `--deep`."""


class Page(Struct, frozen=True):
    """The manual page of a finding, which is the docstring of the function that makes it."""

    id: str
    docstring: str

    @property
    def text(self) -> str:
        return "\n".join(line.strip() for line in self.docstring.strip().splitlines())

    @property
    def summary(self) -> str:
        return self.text.partition("\n")[0]


def rule(rule_id: str, *, deep: bool = False) -> Callable[[Judge], Rule]:
    return lambda judge: Rule(rule_id, judge, deep)


def view(derive: Callable[[Snapshot], T]) -> Callable[[Snapshot], T]:
    """Compute `derive` once per snapshot."""

    @wraps(derive)
    def cached(snapshot: Snapshot) -> T:
        store: dict[str, T] = vars(snapshot)
        key = f"{derive.__module__}.{derive.__name__}"
        if key not in store:
            store[key] = derive(snapshot)
        return store[key]

    return cached
