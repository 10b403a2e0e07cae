"""Try the signatures on one run."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.analysis.logs.owners import owner_of
from doctor.analysis.logs.paths import site_folders_of
from doctor.analysis.logs.stages import stage_of
from doctor.data.log_lines import HARMLESS, REFUSED_REQUEST
from doctor.engine.catalog import SIGNATURES
from doctor.findings import Cause, Finding, Match, Role, Severity
from doctor.findings.cause import Signature

_MOST_TRIED, _MOST_KEPT = 200, 20
"""Distinct entries for each cue."""


class Hit(Struct, frozen=True):
    """A log entry, and what the signature that recognized it made of it."""

    ctx: MatchContext
    signature: Signature
    match: Match

    @property
    def cause(self) -> Cause:
        return self.signature.cause

    @property
    def role(self) -> Role:
        return self.match.role or self.signature.role

    def with_evidence(self, *lines: str) -> Hit:
        return replace(self, match=replace(self.match, evidence=(*self.match.evidence, *lines)))

    def finding(self, severity: Severity) -> Finding:
        match, title = self.match, self.match.title
        lines = (self.ctx.quote, *match.evidence, *self.ctx.place)
        title = title[0].upper() + title[1:] if title.startswith("this ") else title
        sites = site_folders_of(self.ctx)
        finding = Finding(severity, title, lines, match.remedy, match.follows, site_folders=sites)
        if severity is Severity.ERROR:
            stage = stage_of(self.ctx, self.cause.stage)
            finding = replace(finding, stage=stage, owner=owner_of(self.ctx))
        return self.cause.label(finding)


def hits_in(log: RunText, harmless: Collection[int]) -> list[Hit]:
    """Match the signatures, with at most one hit for each entry, in the order of the log."""
    hits: dict[int, Hit] = {}
    for signature in SIGNATURES:
        for cue in signature.cues:
            fitting = (
                ctx
                for ctx in log.where(cue)
                if ctx.index not in hits and ctx.index not in harmless
                if signature.in_info or not _is_plain_info(ctx)
            )
            judged = ((ctx, signature.judge(ctx)) for ctx in islice(fitting, _MOST_TRIED))
            for ctx, match in islice(((s, match) for s, match in judged if match), _MOST_KEPT):
                hits[ctx.index] = Hit(ctx, signature, match)
    return [hits[index] for index in sorted(hits)]


def harmless_in(log: RunText) -> set[int]:
    """The indexes of the entries that only look alarming."""
    works = log.run.last_work or log.has("Application startup complete", "Uvicorn running on")
    found = {
        ctx.index
        for line in (*HARMLESS, *([REFUSED_REQUEST] if works else []))
        for ctx in log.where(*line.cues)
        if line.even_if_raised or not (ctx.entry.exception or _holds_an_error(ctx))
    }
    # Such a message may give its reason on the next line.
    return found | {
        s.index for s in log if s.index - 1 in found and s.entry.text.startswith("Error: ")
    }


def _is_plain_info(ctx: MatchContext) -> bool:
    entry = ctx.entry
    return entry.level == "info" and entry.exception is None and not _holds_an_error(ctx)


def _holds_an_error(ctx: MatchContext) -> bool:
    """Whether an error's text is inside this line, as when two lines have run together."""
    return bool(re.search(r"\wError: (?!\[Errno 24)|: error: |\bERROR: ", ctx.entry.text))
