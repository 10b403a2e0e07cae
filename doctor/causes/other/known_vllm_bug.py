"""The error or the launch is that of a known bug in this release of vLLM.

Seen as: `is not supported forfused Marlin MoE method`, among others
Remedy: the workaround, or the release that mends it.
Source: `doctor/data/known_bugs.py`, where each entry names its report.
"""

from collections.abc import Iterator

from doctor.analysis.launch.known_bugs import bugs_triggered
from doctor.analysis.launch.precision import quant_format_of
from doctor.analysis.launch.release import UNKNOWN_RELEASE, version_of
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import satisfies
from doctor.data.known_bugs import KNOWN_BUGS, Bug
from doctor.findings import Cause, Finding, Match, Priority, Severity, Tag
from doctor.remedies.actions import InstallVllm, Remedy, SetFlag
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

cause = Cause(
    "known-vllm-bug",
    __doc__,
    order=380,
    tags=Tag.DEPENDS_ON_RELEASE | Tag.OF_ONE_RELEASE | Tag.STOPS_LOADING,
    priority=Priority.KNOWN_BUG,
)


@cause.rule("launch")
def check(snapshot: Snapshot) -> Iterator[Finding]:
    yield from bug_findings(snapshot, about_dtype=False)
    if not version_of(snapshot) and any(bug.versions for bug, _ in bugs_triggered(snapshot)):
        raise NotKnown(UNKNOWN_RELEASE)


def bug_findings(snapshot: Snapshot, *, about_dtype: bool) -> Iterator[Finding]:
    """The bugs of this release that the launch meets: those that a dtype avoids, or the others."""
    version, quant = version_of(snapshot), quant_format_of(snapshot)
    for bug, trigger in bugs_triggered(snapshot):
        in_this_release = not bug.versions or (version and satisfies(version, bug.versions))
        if not in_this_release or trigger.about_dtype != about_dtype:
            continue
        lines = _evidence(bug)
        if trigger.raised_in:
            lines += (f"vLLM raises it in {trigger.raised_in}",)
        barred = quant and quant.settings.values.get(trigger.no_workaround_with)
        remedy = Remedy(_advice(bug), [SetFlag(*bug.flag)] if bug.flag and not barred else [])
        yield Finding(Severity.error_if(trigger.raised_in), bug.summary, lines, remedy)


@cause.signature(
    *dict.fromkeys(cue for bug in KNOWN_BUGS for cue in bug.cues),
    example="AttributeError: 'Logger' object has no attribute 'warning_one'",
)
def _known_bug(ctx: MatchContext) -> Match | None:
    if (bug := next((bug for bug in KNOWN_BUGS if _is_met(ctx, bug)), None)) is None:
        return None
    upgrade = [InstallVllm(f">={bug.fixed_in}")] if bug.fixed_in else []
    remedy = Remedy(_advice(bug), [SetFlag(*bug.flag)] if bug.flag else upgrade)
    return Match(bug.summary, remedy, _evidence(bug))


def _advice(bug: Bug) -> str:
    return ". ".join(
        filter(None, (bug.workaround, bug.fixed_in and f"vLLM {bug.fixed_in} mends it"))
    )


def _evidence(bug: Bug) -> tuple[str, ...]:
    reported = f"Reported in {bug.source}"
    return (f"It hits vLLM {bug.versions}", reported) if bug.versions else (reported,)


def _is_met(ctx: MatchContext, bug: Bug) -> bool:
    # Spaces count here: one of these differs from a real limit by a single missing one.
    if not any(cue in ctx.entry.text for cue in bug.cues):
        return False
    if bug.within and not ctx.within(*bug.within):
        return False
    settings = ((ctx.setting(name) or "", part) for name, part in bug.settings)
    if not all(
        value.lower().startswith(part) or f"/{part}" in value.lower() for value, part in settings
    ):
        return False
    # These stop a start, so a server that came up before was another launch.
    version = None if ctx.entry.stage == "serving" else ctx.version_of("vllm")
    # A build from the main branch is numbered after a release that it is far from.
    return not version or "dev" in version or satisfies(version, bug.versions) is not False
