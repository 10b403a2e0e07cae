"""What `fix` means to do, and what came of it."""

from __future__ import annotations

from typing import Any, NamedTuple

from doctor.findings import Finding
from doctor.repair.locks.lock import Lock
from doctor.snapshot.packages import Distribution


class StackRequest(NamedTuple):
    """With none of the first three, the smallest change that clears the findings."""

    target: str | None = None
    vllm: str | None = None
    lock: str | None = None
    python: str | None = None
    force: bool = False

    @property
    def names_a_stack(self) -> bool:
        return any(value is not None for value in self[:3])

    @property
    def flags(self) -> tuple[str, ...]:
        pairs = zip(("--target", "--vllm", "--lock", "--python-version"), self, strict=False)
        return tuple(word for flag, value in pairs if value for word in (flag, str(value)))


class PackageChange(NamedTuple):
    name: str
    before: str | None
    after: str | None


class LeftOut(NamedTuple):
    package: Distribution
    reason: str


class NewVenv(NamedTuple):
    lock: Lock
    python: str
    interpreter: str | None
    """None if uv is to fetch it."""
    python_before: str | None
    changes: tuple[PackageChange, ...]
    carried: tuple[Distribution, ...]
    """Copied as they are."""
    left_out: tuple[LeftOut, ...]
    loose_files: tuple[str, ...]
    disk_needed: int
    """At most; 0 if the lock does not tell."""
    disk_free: int


class VariableChange(NamedTuple):
    finding: Finding
    values: dict[str, str]
    """Empty for unset."""
    mends: list[dict[str, Any]]


class Plan(NamedTuple):
    venv: str
    exists: bool
    new: NewVenv | None = None
    variables: tuple[VariableChange, ...] = ()
    clears: tuple[Finding, ...] = ()
    """The findings that the new venv is for."""
    beyond: tuple[Finding, ...] = ()
    """Those that `fix` cannot mend."""
    notes: tuple[str, ...] = ()

    @property
    def does_something(self) -> bool:
        return bool(self.new or self.variables)


class RepairResult(NamedTuple):
    saved_lock: str | None = None
    kept: str | None = None
    """Where the old venv lies."""
    left_out: tuple[LeftOut, ...] = ()
    variables: tuple[VariableChange, ...] = ()
    verified: str = ""
    remaining: tuple[Finding, ...] = ()
