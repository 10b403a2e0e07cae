"""A fact is known, absent, or unknown with a reason."""

from __future__ import annotations

from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

T = TypeVar("T")


class Record(Struct, frozen=True, omit_defaults=True):
    """Base of everything stored in a snapshot. A field added later needs a default."""


class NotKnown(Exception):
    """Raised by a fact that cannot answer. The engine then lists the rule as not checked."""

    def __init__(self, reason: str, *, failed: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.failed = failed

    def as_fact(self) -> Fact[Any]:
        """Return the unknown fact that has this reason."""
        return Fact("unknown", reason=self.reason, failed=self.failed)


class Fact(Record, Generic[T], frozen=True):
    """A value that is known, a thing that is known to be absent, or unknown with a reason."""

    state: Literal["known", "absent", "unknown"]
    value: T | None = None
    reason: str = ""
    failed: bool = False
    """A probe that should have answered did not, which makes the report incomplete."""

    def require(self) -> T:
        """Return the value. Raises `NotKnown` if the fact is absent or unknown."""
        if self.value is None:
            raise NotKnown(self.reason, failed=self.failed)
        return self.value

    def optional(self) -> T | None:
        """Return the value, or None if the fact is absent. Raises `NotKnown` if it is unknown."""
        return None if self.state == "absent" else self.require()

    def passed_on(self) -> Fact[Any]:
        """Return an unknown fact with the same reason, for a fact that depends on this one."""
        return Fact("unknown", reason=self.reason, failed=self.failed)


def known(value: T) -> Fact[T]:
    return Fact("known", value)


def absent(reason: str) -> Fact[Any]:
    """Return the fact that something does not exist."""
    return Fact("absent", reason=reason)


def unknown(reason: str) -> Fact[Any]:
    """Return a fact that cannot be told here. The report can still be complete."""
    return Fact("unknown", reason=reason)


def failed(reason: str) -> Fact[Any]:
    """Return a fact that a probe should have told. It makes the report incomplete."""
    return Fact("unknown", reason=reason, failed=True)
