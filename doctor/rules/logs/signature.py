"""How a signature is declared: cues that select entries of a log, and a judge of each."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from doctor.analysis.logs.context import MatchContext
from doctor.findings import Remedy


class Role(Enum):
    FAILURE = auto()
    """An error. If it was logged as a warning, then only once the start fails after it."""
    CERTAIN = auto()
    """An error, however it was logged."""
    BROAD = auto()
    """A failure that gives way to any more exact cause."""
    ECHO = auto()
    """Other failures bring it about too, so it counts only where there is no other."""
    NOTICE = auto()
    """A warning."""
    NOTE = auto()
    """Information."""


class Cause(NamedTuple):
    title: str
    remedy: Remedy
    evidence: tuple[str, ...] = ()
    """Besides the line itself."""
    id: str = ""
    role: Role | None = None
    """This and `id` are the signature's, unless they are given here."""
    follows: tuple[str, ...] = ()


Judge = Callable[[MatchContext], Cause | None]


class Signature(NamedTuple):
    id: str
    cues: tuple[str, ...]
    judge: Judge
    role: Role
    quiet: bool
    """It is also looked for in INFO and DEBUG lines."""


class Signatures(list[Signature]):
    """Where several fit one entry, the first counts."""

    def add(
        self, finding_id: str, *cues: str, role: Role = Role.FAILURE, quiet: bool = False
    ) -> Callable[[Judge], Judge]:
        def declare(judge: Judge) -> Judge:
            self.append(Signature(finding_id, cues, judge, role, quiet))
            return judge

        return declare

    def fixed(
        self,
        finding_id: str,
        *cues: str,
        title: str,
        remedy: Remedy,
        role: Role = Role.FAILURE,
        follows: tuple[str, ...] = (),
        quiet: bool = False,
    ) -> None:
        """For wording that always means the same."""
        cause = Cause(title, remedy, follows=follows)
        self.append(Signature(finding_id, cues, lambda _: cause, role, quiet))
