"""What `fix` means to do, and what came of it."""

from typing import Any, NamedTuple

from doctor.findings import Finding
from doctor.repair.locks.lock import Lock
from doctor.snapshot.packages import Distribution


class StackRequest(NamedTuple):
    """The stack that the flags ask for.

    With no target, release or lock, it is the smallest change that clears the findings.
    """

    target: str | None = None
    vllm: str | None = None
    lock: str | None = None
    python: str | None = None
    force: bool = False
    despite_faults: bool = False
    """Take a given lock although it is known not to work."""

    @property
    def names_a_stack(self) -> bool:
        return any(value is not None for value in self[:3])

    @property
    def flags(self) -> tuple[str, ...]:
        pairs = zip(("--target", "--vllm", "--lock", "--python-version"), self, strict=False)
        return tuple(word for flag, value in pairs if value for word in (flag, str(value)))


class PackageChange(NamedTuple):
    """A package's version before and after. None means that it is not installed."""

    name: str
    before: str | None
    after: str | None


class LeftOut(NamedTuple):
    """A package of the old venv that the new one cannot have."""

    package: Distribution
    reason: str


class OwnFile(NamedTuple):
    """A file or folder that no installer put into the old venv, and that the new one gets."""

    source: str
    name: str
    """Its path from site-packages if it is in a package's folder, and otherwise from the venv."""
    in_package: bool


class NotCarried(NamedTuple):
    """Files of the old venv that the new one does not get, for one reason."""

    names: tuple[str, ...]
    reason: str


class NewVenv(NamedTuple):
    """The venv that will be built, and how it differs from the old one."""

    lock: Lock
    python: str
    interpreter: str | None
    """None if uv is to fetch it."""
    python_before: str | None
    changes: tuple[PackageChange, ...]
    carried: tuple[Distribution, ...]
    """The packages that are copied from the old venv as they are."""
    left_out: tuple[LeftOut, ...]
    disk_needed: int
    """An upper bound in bytes, or 0 if the lock gives no size."""
    disk_free: int
    own_files: tuple[OwnFile, ...] = ()
    not_carried: tuple[NotCarried, ...] = ()
    lost_access: tuple[str, ...] = ()
    """What it will not keep of the old venv's owners and permissions."""
    shares_cache: bool = True
    """False if its files need other permissions than those in uv's cache have."""


class VariableChange(NamedTuple):
    """The variables that the venv will override to clear one finding."""

    finding: Finding
    values: dict[str, str]
    """An empty value unsets the variable."""
    overrides: list[dict[str, Any]]


class Plan(NamedTuple):
    """What `fix` will do to a venv: rebuild it, override variables, both or neither."""

    venv: str
    exists: bool
    new: NewVenv | None = None
    variables: tuple[VariableChange, ...] = ()
    clears: tuple[Finding, ...] = ()
    """The findings that the new venv is for."""
    unfixable: tuple[Finding, ...] = ()
    """The findings that `fix` cannot clear."""
    notes: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()
    """Why the check that it rests on is incomplete."""
    culprits: str = ""
    """The installed packages that trials have shown to stop vLLM."""
    rehearsed: str = ""
    """What a rehearsal showed of a venv that stays as it is."""

    @property
    def does_something(self) -> bool:
        return bool(self.new or self.variables)


class RepairResult(NamedTuple):
    """What `fix` did, and the findings that remain."""

    saved_lock: str | None = None
    kept: str | None = None
    """The folder to which the old venv was moved."""
    left_out: tuple[LeftOut, ...] = ()
    variables: tuple[VariableChange, ...] = ()
    verified: str = ""
    remaining: tuple[Finding, ...] = ()
    not_carried: tuple[NotCarried, ...] = ()
