"""Run the rules, fold each consequence under its cause, and order the result."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from doctor.analysis.launch.release import UNKNOWN_RELEASE
from doctor.analysis.published import why_not_examined
from doctor.engine.areas import is_of_an_install, plain_check_rules
from doctor.engine.published import adjust_for_published
from doctor.findings import Diagnosis, Finding, NotChecked, Tag
from doctor.findings.cause import Rule
from doctor.findings.finding import is_among
from doctor.remedies.render.remote import render_for_remote
from doctor.remedies.render.shell import render
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot


def diagnose(
    snapshot: Snapshot, ignore: Collection[str] = (), rules: Sequence[Rule] | None = None
) -> Diagnosis:
    """Judge a snapshot. What follows from an ignored finding is still reported, on its own.

    The default `rules` are those of `check`. The causes of a launch, and all that reads logs, are
    imported only for a snapshot that they can apply to.
    """
    findings: list[Finding] = []
    gaps: list[tuple[str, NotKnown]] = []
    for rule in _check_rules(snapshot) if rules is None else rules:
        with _noting_gaps(rule.cause.id, gaps):
            for finding in _run(rule, snapshot):
                findings.append(_rendered(finding, snapshot))
    findings = [finding for finding in findings if finding.id not in ignore]
    gaps = [gap for gap in gaps if gap[0] not in ignore]
    failures = [gap.reason for _, gap in gaps if gap.failed]

    if snapshot.log:
        from doctor.causes.other import unrecognized_error
        from doctor.engine.logs.combine import merge_with_log, require_whole_log

        log_gaps: list[tuple[str, NotKnown]] = []
        with _noting_gaps(unrecognized_error.cause.id, log_gaps):
            merged = merge_with_log(snapshot, snapshot.log, findings)
            findings = [_rendered(finding, snapshot) for finding in merged]
            require_whole_log(snapshot.log, findings)
        gaps = [gap for gap in gaps if all(f.id != gap[0] for f in findings)] + log_gaps
        failures += [gap.reason for _, gap in log_gaps]
        findings = [finding for finding in findings if finding.id not in ignore]

    folded = [replace(f, caused_by=_root_cause(f, findings), follows=()) for f in findings]
    not_checked = tuple(NotChecked(cause_id, gap.reason) for cause_id, gap in gaps)
    return Diagnosis(in_report_order(folded), not_checked, tuple(dict.fromkeys(failures)))


def in_report_order(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Causes come before their consequences, and among each the gravest first."""
    return tuple(sorted(findings, key=lambda f: (f.caused_by is not None, f.severity.rank)))


def findings_of(snapshot: Snapshot, rules: Sequence[Rule]) -> list[Finding]:
    """Run the rules alone: nothing is rendered or folded, and what was not checked is left out."""
    findings: list[Finding] = []
    for rule in rules:
        with _noting_gaps(rule.cause.id, []):
            for finding in _run(rule, snapshot):
                findings.append(finding)
    return findings


def _run(rule: Rule, snapshot: Snapshot) -> Iterator[Finding]:
    """One by one, since a rule may find something and then miss a fact."""
    if rule.scope == "deep" and not snapshot.deep:
        return
    if (snapshot.published or snapshot.described is not None) and is_of_an_install(rule.cause):
        raise NotKnown(why_not_examined(snapshot))
    if snapshot.release_is_assumed and Tag.OF_ONE_RELEASE in rule.cause.tags:
        raise NotKnown(UNKNOWN_RELEASE)
    findings: Iterator[Finding] = map(rule.cause.label, rule.check(snapshot))
    if snapshot.deep or snapshot.rehearsal.value:
        from doctor.engine.logs.trials import with_known_causes

        findings = with_known_causes(findings, snapshot)
    for finding in findings:
        yield adjust_for_published(finding, snapshot)


def _check_rules(snapshot: Snapshot) -> Sequence[Rule]:
    if not snapshot.deep:
        return plain_check_rules()
    from doctor.engine.catalog import CHECK_RULES

    return CHECK_RULES


@contextmanager
def _noting_gaps(cause_id: str, gaps: list[tuple[str, NotKnown]]) -> Iterator[None]:
    """Turn a missing fact, or a bug of ours, into a cause that was not checked."""
    try:
        yield
    except NotKnown as gap:
        gaps.append((cause_id, gap))
    except Exception as error:
        reason = f"the rule itself failed, which is a bug in vllm-doctor: {error!r}"
        gaps.append((cause_id, NotKnown(reason, failed=True)))


def _rendered(finding: Finding, snapshot: Snapshot) -> Finding:
    if snapshot.remote:
        incompatible = Tag.INCOMPATIBLE_MACHINE in finding.tags
        instructions = render_for_remote(finding.remedy, snapshot, incompatible=incompatible)
        return replace(finding, instructions=instructions)
    return replace(finding, instructions=render(finding.remedy, snapshot))


def _root_cause(finding: Finding, findings: list[Finding]) -> str | None:
    path = [finding]
    while cause := _direct_cause(path[-1], findings):
        if cause in path:
            # Each explains the other, so neither is hidden.
            return None if cause is finding else cause.id
        path.append(cause)
    return path[-1].id if len(path) > 1 else None


def _direct_cause(finding: Finding, findings: list[Finding]) -> Finding | None:
    """An error is never folded under a warning, where it would be overlooked."""
    causes = (
        other
        for wanted in finding.follows
        for other in findings
        if is_among(other, (wanted,)) and other is not finding
        if other.severity.rank <= finding.severity.rank and not _are_apart(finding, other)
    )
    return next(causes, None)


def _are_apart(one: Finding, other: Finding) -> bool:
    """One paste can hold the logs of several people."""
    first, second = one.site_folders, other.site_folders
    return bool(first and second) and first.isdisjoint(second)
