"""Try the signatures on one run."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.data.log_lines import HARMLESS
from doctor.findings import Finding, Severity
from doctor.rules.logs.catalog import SIGNATURES
from doctor.rules.logs.signature import Cause, Role

_MOST_TRIED, _MOST_KEPT = 200, 20
"""Distinct entries for each cue."""


class Hit(NamedTuple):
    seen: MatchContext
    id: str
    role: Role
    cause: Cause

    def with_evidence(self, *lines: str) -> Hit:
        return self._replace(cause=self.cause._replace(evidence=(*self.cause.evidence, *lines)))

    def finding(self, severity: Severity) -> Finding:
        title, remedy, evidence = self.cause[:3]
        lines = (self.seen.quote, *evidence, *self.seen.place)
        title = title[0].upper() + title[1:] if title.startswith("this ") else title
        return Finding(severity, title, lines, remedy, self.cause.follows, id=self.id)


def hits_in(log: RunText, harmless: Collection[int]) -> list[Hit]:
    """At most one for each entry, in the order of the log."""
    hits: dict[int, Hit] = {}
    for signature in SIGNATURES:
        for cue in signature.cues:
            fitting = (
                seen
                for seen in log.where(cue)
                if seen.index not in hits and seen.index not in harmless
                if signature.quiet or not _is_chatter(seen)
            )
            judged = ((seen, signature.judge(seen)) for seen in islice(fitting, _MOST_TRIED))
            for seen, cause in islice(((s, cause) for s, cause in judged if cause), _MOST_KEPT):
                role = cause.role or signature.role
                hits[seen.index] = Hit(seen, cause.id or signature.id, role, cause)
    return [hits[index] for index in sorted(hits)]


def harmless_in(log: RunText) -> set[int]:
    """The indexes of the entries that only look alarming."""
    found = {
        seen.index
        for line in HARMLESS
        for seen in log.where(*line.cues)
        if line.even_if_raised or not (seen.entry.exception or _holds_an_error(seen))
    }
    # Such a message may give its reason on the next line.
    return found | {
        s.index for s in log if s.index - 1 in found and s.entry.text.startswith("Error: ")
    }


def _is_chatter(seen: MatchContext) -> bool:
    entry = seen.entry
    return entry.level == "info" and entry.exception is None and not _holds_an_error(seen)


def _holds_an_error(seen: MatchContext) -> bool:
    """As a line does that has run together with the next."""
    return bool(re.search(r"\wError: (?!\[Errno 24)|: error: |\bERROR: ", seen.entry.text))
