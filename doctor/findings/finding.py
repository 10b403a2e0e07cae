"""What a diagnosis is made of."""

from typing import Protocol

from msgspec import Struct

from doctor.analysis.severity import Severity
from doctor.data.stages import FailureStage
from doctor.findings.tag import Tag
from doctor.remedies.actions import Remedy
from doctor.remedies.instructions import Instructions
from doctor.snapshot.deployment import Place
from doctor.snapshot.trials import Trial


class HasCause(Protocol):
    """A cause, or a finding of it."""

    @property
    def id(self) -> str: ...
    @property
    def tags(self) -> Tag: ...


Follows = tuple[HasCause | Tag, ...]


def is_among(item: HasCause, causes: Follows) -> bool:
    """Whether a cause or a finding is one of these causes, or has one of these tags."""
    return any(c in item.tags if isinstance(c, Tag) else c.id == item.id for c in causes)


class Finding(Struct, frozen=True):
    """One occurrence of a cause. A rule fills the fields up to `trial`, and the engine the rest."""

    severity: Severity
    title: str
    evidence: tuple[str, ...]
    """The most telling lines first: a short report shows only those."""
    remedy: Remedy
    follows: Follows = ()
    """The causes that explain this finding if they are found too, by name or by tag."""
    subject: str = ""
    """A few words that stand for the title when several findings of one id are folded."""
    details: tuple[str, ...] = ()
    """Further evidence, which a text report shows only with `--verbose`."""
    location: Place | None = None
    trial: Trial | None = None
    """A failed step of `--deep`. If a log signature knows its error, that cause takes over."""
    site_folders: frozenset[str] = frozenset()
    """Those in a logged error's paths. Errors from other environments do not explain each other."""
    stage: FailureStage | None = None
    """Of a failure in a log, if that shows it."""
    owner: str | None = None
    """The distribution whose code raised that failure."""
    id: str = ""
    tags: Tag = Tag.NONE
    caused_by: str | None = None
    instructions: Instructions = Instructions("")
    """The remedy, rendered for the examined machine."""


class NotChecked(Struct, frozen=True):
    id: str
    reason: str


class Diagnosis(Struct, frozen=True):
    """All that the rules and the log signatures made of one snapshot."""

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
