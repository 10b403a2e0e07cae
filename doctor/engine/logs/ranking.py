"""Of everything that a run says, which is the cause, which follows, and which does not matter."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.data.log_lines import Wrapper
from doctor.engine.logs.failures import (
    complaint,
    incomplete,
    teardown_in,
    unknown_failures,
    unrecognized,
    wrappers_in,
)
from doctor.engine.logs.matching import Hit, harmless_in, hits_in
from doctor.findings import Finding, Severity
from doctor.rules.logs.signature import Role
from doctor.rules.logs.signatures.checkouts import second_copy
from doctor.rules.logs.signatures.distributed import last_words

_MOST_ALIKE = 5
_FAILING = (Role.FAILURE, Role.CERTAIN, Role.BROAD, Role.ECHO)


def rank_run(log: RunText) -> list[Finding]:
    """The cause first."""
    harmless, wrappers = harmless_in(log), wrappers_in(log)
    hits = [h for h in hits_in(log, harmless) if not h.seen.entry.ignored or h.role is Role.CERTAIN]
    explained = {hit.seen.index for hit in hits} | wrappers.keys() | harmless
    stops = _stops(log, wrappers)
    teardown = teardown_in(log, stops)
    stops = {index: wrapper for index, wrapper in stops.items() if index not in teardown}
    explained |= teardown
    # One request can fail, and the server go on.
    survived = set() if stops else {seen.index for seen in log if seen.was_followed_by_work}
    failures = unknown_failures(log, explained)
    unknown = [seen for seen in failures if seen.index not in survived]
    candidates = [hit for hit in hits if hit.seen.index not in survived]
    causes = _causes(candidates, unknown, stopped=bool(stops))
    findings = [_as_the_cause(hit) for hit in causes]
    if shadow := second_copy(log, [hit.seen for hit in causes] + unknown):
        followers = (replace(f, follows=(shadow.id, *f.follows)) for f in findings)
        findings = [shadow, *followers]
    if findings and unknown and causes and _comes_before(unknown[0], causes[0].seen):
        earlier = f"An earlier error has no known cause. {unknown[0].quote}"
        findings[0] = replace(findings[0], evidence=(*findings[0].evidence, earlier))
    elif not findings and unknown:
        findings = [unrecognized(unknown[0], log)]
    elif not findings and stops:
        findings = [incomplete(log, stops)]
    failed = bool(findings)
    findings += _asides(hits)
    if not failed:
        findings += last_words(log)
        loud = (s for s in log if s.entry.level == "error" and s.index not in explained)
        findings += [complaint(seen) for seen in (*failures, *loud) if _is_loud(seen)][:1]
    # This also drops the asides that have become causes.
    return one_of_each(findings)


def _stops(log: RunText, wrappers: dict[int, Wrapper]) -> dict[int, Wrapper]:
    """The wrappers which show that vLLM stopped."""
    return {
        seen.index: wrapper
        for seen in log
        if (wrapper := wrappers.get(seen.index)) and _is_loud(seen) and not seen.entry.ignored
        if wrapper.fatal or not seen.was_followed_by_work
    }


def one_of_each(findings: Iterable[Finding]) -> list[Finding]:
    first: dict[str, Finding] = {}
    for finding in findings:
        first.setdefault(finding.id, finding)
    return list(first.values())


def _causes(hits: list[Hit], unknown: list[MatchContext], *, stopped: bool) -> list[Hit]:
    live = [hit for hit in hits if hit.role in _FAILING and not hit.seen.entry.outlived]
    loud = [hit for hit in live if hit.role is Role.CERTAIN or _is_loud(hit.seen)]
    warned = [hit for hit in live if hit not in loud]
    causes = _with_role(loud, Role.FAILURE, Role.CERTAIN) or _with_role(loud, Role.BROAD)
    if not causes and not unknown:
        echoes = _with_role(loud, Role.ECHO)
        # What was only a warning is the best explanation of a failure that names no other.
        causes = (_with_role(warned, Role.FAILURE)[-1:] if stopped or echoes else []) + echoes[:1]
    named = {cause for hit in causes for cause in hit.cause.follows}
    causes += [hit for hit in warned if hit.id in named and hit not in causes]
    # An exception says more than a line that was logged on the way to it.
    first: dict[str, Hit] = {}
    for hit in sorted(causes, key=lambda hit: not hit.seen.entry.frames):
        first.setdefault(hit.id, hit)
    causes.sort(key=lambda hit: (hit.role is Role.ECHO, hit.seen.index))
    ids = dict.fromkeys(hit.id for hit in causes)
    return _chained([_with_its_like(first[finding_id], causes) for finding_id in ids])


def _with_its_like(hit: Hit, causes: list[Hit]) -> Hit:
    """One finding stands for all of its id, so it quotes those that differ from it."""
    others = {o.cause.title: o.seen.quote for o in causes if o.id == hit.id}
    quotes = [quote for title, quote in others.items() if title != hit.cause.title][:_MOST_ALIKE]
    return hit.with_evidence(*quotes)


def _as_the_cause(hit: Hit) -> Finding:
    if hit.role is not Role.CERTAIN and not _is_loud(hit.seen):
        hit = hit.with_evidence("This was only a warning, but the text has no other cause")
    return hit.finding(Severity.ERROR)


def _chained(causes: list[Hit]) -> list[Hit]:
    """An exception that was raised from another follows from it, and an echo from anything."""
    for position, hit in enumerate(causes):
        inner = tuple(
            earlier.id
            for earlier in causes[:position]
            if hit.role is Role.ECHO or 0 < earlier.seen.entry.chain == hit.seen.entry.chain
            if hit.id not in earlier.cause.follows
        )
        causes[position] = hit._replace(cause=hit.cause._replace(follows=hit.cause.follows + inner))
    return causes


def _asides(hits: Iterable[Hit]) -> list[Finding]:
    in_order = sorted(hits, key=lambda hit: hit.role not in _FAILING)
    return sorted(filter(None, map(_aside, in_order)), key=lambda finding: finding.severity.rank)


def _aside(hit: Hit) -> Finding | None:
    if hit.role not in _FAILING:
        return hit.finding(Severity.INFO if hit.role is Role.NOTE else Severity.WARNING)
    outlived = hit.seen.entry.outlived
    if hit.role in (Role.BROAD, Role.ECHO) and (outlived or _is_loud(hit.seen)):
        return None
    if outlived:
        return mark_resolved(hit.finding(Severity.WARNING), "The server came up all the same")
    unproven = hit.with_evidence("The text does not show that this stopped vLLM")
    return unproven.finding(Severity.WARNING)


def mark_resolved(finding: Finding, how: str) -> Finding:
    return replace(finding, severity=Severity.INFO, title=f"{how}: {finding.title}")


def _with_role(hits: list[Hit], *roles: Role) -> list[Hit]:
    return [hit for hit in hits if hit.role in roles]


def _is_loud(seen: MatchContext) -> bool:
    """Whether it was given as a failure, and nothing shows that vLLM got over it."""
    entry = seen.entry
    quiet = ("warning",) if entry.exception is not None else ("warning", "info")
    return entry.level not in quiet and not entry.outlived


def _comes_before(seen: MatchContext, cause: MatchContext) -> bool:
    return seen.index < cause.index and bool(seen.entry.chain != cause.entry.chain)
