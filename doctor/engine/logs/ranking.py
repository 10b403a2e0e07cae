"""Of everything that a run says, which is the cause, which follows, and which does not matter."""

from collections.abc import Iterable

from msgspec.structs import replace

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.causes.launch import startup_hang
from doctor.causes.other import log_incomplete, unrecognized_error
from doctor.causes.packages import source_shadowing
from doctor.data.log_lines import Wrapper
from doctor.engine.logs.failures import teardown_in, unknown_failures, wrappers_in
from doctor.engine.logs.inferring import inferred
from doctor.engine.logs.last_lines import last_errors, last_unlabelled
from doctor.engine.logs.matching import Hit, harmless_in, hits_in
from doctor.findings import Finding, Role, Severity
from doctor.findings.finding import is_among

_MOST_ALIKE = 5
_FAILING = (Role.ERROR, Role.FATAL, Role.GENERIC, Role.SECONDARY)


def rank_run(log: RunText) -> list[Finding]:
    """The findings of one start of vLLM, the root cause first."""
    harmless, wrappers = harmless_in(log), wrappers_in(log)
    hits = [h for h in hits_in(log, harmless) if not h.ctx.entry.ignored or h.role is Role.FATAL]
    explained = {hit.ctx.index for hit in hits} | wrappers.keys() | harmless
    stops = _fatal_wrappers(log, wrappers)
    teardown = teardown_in(log, stops)
    stops = {index: wrapper for index, wrapper in stops.items() if index not in teardown}
    explained |= teardown
    # One request can fail, and the server go on.
    survived = set() if stops else {ctx.index for ctx in log if ctx.was_followed_by_work}
    failures = unknown_failures(log, explained)
    unknown = [ctx for ctx in failures if ctx.index not in survived]
    candidates = [hit for hit in hits if hit.ctx.index not in survived]
    causes = _causes(candidates, unknown, stopped=bool(stops))
    logged = last_errors(log, explained)
    if not causes and (hit := inferred(unknown, logged + last_unlabelled(log, explained))):
        causes = [hit]
    if not (causes or unknown or logged):
        causes = _last_warning(candidates)
    findings = [_as_the_cause(hit) for hit in causes]
    if shadow := source_shadowing.find_second_copy(log, [hit.ctx for hit in causes] + unknown):
        findings = [shadow, *map(_under_the_checkout, findings, causes)]
    if findings and unknown and causes and _comes_before(unknown[0], causes[0].ctx):
        earlier = f"An earlier error has no known cause. {unknown[0].quote}"
        findings[0] = replace(findings[0], evidence=(*findings[0].evidence, earlier))
    elif not findings and unknown:
        findings = [unrecognized_error.unknown_failure(unknown[0])]
    elif not findings and stops:
        findings = [log_incomplete.only_wrappers(log, stops)]
    elif not findings and logged:
        findings = [unrecognized_error.unknown_failure(logged[0])]
    failed = bool(findings)
    findings += _side_findings(hits)
    if not failed:
        findings += startup_hang.find_unfinished_wait(log)
        failing = (s for s in log if s.entry.level == "error" and s.index not in explained)
        if passed := next(filter(_is_failure, (*failures, *failing)), None):
            findings.append(unrecognized_error.logged_error(passed))
    # This also drops the side findings that have become causes.
    return one_of_each(findings)


def _under_the_checkout(finding: Finding, hit: Hit) -> Finding:
    if hit.role is Role.SECONDARY or source_shadowing.checkout_imported(hit.ctx):
        return replace(finding, follows=(source_shadowing.cause, *finding.follows))
    return finding


def _fatal_wrappers(log: RunText, wrappers: dict[int, Wrapper]) -> dict[int, Wrapper]:
    """The wrappers which show that vLLM stopped."""
    return {
        ctx.index: wrapper
        for ctx in log
        if (wrapper := wrappers.get(ctx.index)) and _is_failure(ctx) and not ctx.entry.ignored
        if wrapper.fatal or not ctx.was_followed_by_work
    }


def one_of_each(findings: Iterable[Finding]) -> list[Finding]:
    """The first finding of each id."""
    first: dict[str, Finding] = {}
    for finding in findings:
        first.setdefault(finding.id, finding)
    return list(first.values())


def _causes(hits: list[Hit], unknown: list[MatchContext], *, stopped: bool) -> list[Hit]:
    live = [hit for hit in hits if hit.role in _FAILING and not hit.ctx.entry.outlived]
    failing = [hit for hit in live if hit.role is Role.FATAL or _is_failure(hit.ctx)]
    warned = [hit for hit in live if hit not in failing]
    causes = _with_role(failing, Role.ERROR, Role.FATAL) or _with_role(failing, Role.GENERIC)
    if not causes and not unknown:
        echoes = _with_role(failing, Role.SECONDARY)
        # What was only a warning is the best explanation of a failure that names no other.
        causes = (_with_role(warned, Role.ERROR)[-1:] if stopped or echoes else []) + echoes[:1]
    named = tuple(cause for hit in causes for cause in hit.match.follows)
    causes += [hit for hit in warned if is_among(hit.cause, named) and hit not in causes]
    # An exception says more than a line that was logged on the way to it.
    first: dict[str, Hit] = {}
    for hit in sorted(causes, key=lambda hit: not hit.ctx.entry.frames):
        first.setdefault(hit.cause.id, hit)
    causes.sort(key=lambda hit: (hit.role is Role.SECONDARY, hit.ctx.index))
    ids = dict.fromkeys(hit.cause.id for hit in causes)
    return _chained([_with_similar(first[finding_id], causes) for finding_id in ids])


def _last_warning(hits: list[Hit]) -> list[Hit]:
    """vLLM only warns that its kernels do not load, and cannot then finish a start.

    A build for other hardware has none, and says so on every start.
    """
    unloaded = (
        hit
        for hit in hits
        if hit.role is Role.ERROR and hit.ctx.says("Failed to import from vllm._C")
        if hit.ctx.run.stage in ("", "starting")
        and not hit.ctx.says("No module named", "libcuda.so")
    )
    return list(unloaded)[:1]


def _with_similar(hit: Hit, causes: list[Hit]) -> Hit:
    """Quote the other errors of this hit's cause, since one finding stands for them all."""
    others = {o.match.title: o.ctx.quote for o in causes if o.cause is hit.cause}
    quotes = [quote for title, quote in others.items() if title != hit.match.title][:_MOST_ALIKE]
    return hit.with_evidence(*quotes)


def _as_the_cause(hit: Hit) -> Finding:
    if hit.role is not Role.FATAL and not _is_failure(hit.ctx):
        hit = hit.with_evidence("This was only a warning, but the text has no other cause")
    return hit.finding(Severity.ERROR)


def _chained(causes: list[Hit]) -> list[Hit]:
    """Make each error follow the one it was raised from, and a secondary one follow any."""
    for position, hit in enumerate(causes):
        inner = tuple(
            earlier.cause
            for earlier in causes[:position]
            if hit.role is Role.SECONDARY or 0 < earlier.ctx.entry.chain == hit.ctx.entry.chain
            if not is_among(hit.cause, earlier.match.follows)
        )
        causes[position] = replace(hit, match=replace(hit.match, follows=hit.match.follows + inner))
    return causes


def _side_findings(hits: Iterable[Hit]) -> list[Finding]:
    in_order = sorted(hits, key=lambda hit: hit.role not in _FAILING)
    return sorted(
        filter(None, map(_side_finding, in_order)), key=lambda finding: finding.severity.rank
    )


def _side_finding(hit: Hit) -> Finding | None:
    if hit.role not in _FAILING:
        return hit.finding(Severity.INFO if hit.role is Role.INFO else Severity.WARNING)
    outlived = hit.ctx.entry.outlived
    if hit.role in (Role.GENERIC, Role.SECONDARY) and (outlived or _is_failure(hit.ctx)):
        return None
    if outlived:
        return mark_resolved(hit.finding(Severity.WARNING), "The server came up all the same")
    unproven = hit.with_evidence("The text does not show that this stopped vLLM")
    return unproven.finding(Severity.WARNING)


def mark_resolved(finding: Finding, how: str) -> Finding:
    """Turn a finding into a note, since vLLM got past it."""
    return replace(finding, severity=Severity.INFO, title=f"{how}: {finding.title}")


def _with_role(hits: list[Hit], *roles: Role) -> list[Hit]:
    return [hit for hit in hits if hit.role in roles]


def _is_failure(ctx: MatchContext) -> bool:
    """Whether it was given as a failure, and nothing shows that vLLM got over it."""
    entry = ctx.entry
    quiet = ("warning",) if entry.exception is not None else ("warning", "info")
    return entry.level not in quiet and not entry.outlived


def _comes_before(ctx: MatchContext, cause: MatchContext) -> bool:
    return ctx.index < cause.index and bool(ctx.entry.chain != cause.entry.chain)
