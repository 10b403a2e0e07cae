"""What rules produce."""

from __future__ import annotations

from enum import Enum

from msgspec import Struct

Argv = tuple[str, ...]


class Severity(Enum):
    ERROR = "error"
    """It will not start, will crash, or computes wrongly."""
    WARNING = "warning"
    """It runs slower or is at risk."""
    INFO = "info"

    @property
    def rank(self) -> int:
        return ("error", "warning", "info").index(self.value)

    @staticmethod
    def error_if(condition: object) -> Severity:
        return Severity.ERROR if condition else Severity.WARNING


class Rebuild(Struct, frozen=True):
    """What a remedy's commands aim at, for `fix` to reach in a new venv instead."""

    wanted: dict[str, str] = {}
    """The range of versions, by package."""
    afresh: tuple[str, ...] = ()
    """The installed builds of these must not be kept, even if their versions are."""
    unwanted: tuple[str, ...] = ()


class Remedy(Struct, frozen=True):
    summary: str
    commands: tuple[Argv, ...] = ()
    env: dict[str, str] = {}
    """Variables to set for the launch."""
    flags: tuple[str, ...] = ()
    """Flags to add to the launch."""
    undo: tuple[Argv, ...] = ()
    rebuild: Rebuild | None = None
    remove: tuple[str, ...] = ()
    """Flags, with their values, and stray words to take out of the launch."""
    run_flags: tuple[str, ...] = ()
    """Flags to add to `docker run`, before the image."""


class Finding(Struct, frozen=True):
    severity: Severity
    title: str
    evidence: tuple[str, ...]
    """The most telling lines first: a short report shows only those."""
    remedy: Remedy
    follows: tuple[str, ...] = ()
    """Ids that explain this finding, if they are found too."""
    subject: str = ""
    """A few words that stand for the title when several findings of one id are folded."""
    id: str = ""
    """The engine sets it to the rule's if it is empty, and sets `caused_by`."""
    caused_by: str | None = None


class NotChecked(Struct, frozen=True):
    id: str
    reason: str


class Diagnosis(Struct, frozen=True):
    findings: tuple[Finding, ...]
    not_checked: tuple[NotChecked, ...]
    failures: tuple[str, ...] = ()
    """Why probes or rules that should have answered did not."""

    @property
    def verdict(self) -> str:
        severities = {finding.severity for finding in self.findings}
        if Severity.ERROR in severities:
            return "errors"
        if self.failures:
            return "incomplete"
        return "warnings" if Severity.WARNING in severities else "healthy"
