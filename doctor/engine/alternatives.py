"""Find the newest release on which a launch, or some code, does not break."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from doctor.analysis.callers import allowed_releases, declared_ranges
from doctor.analysis.code import failing_needs
from doctor.analysis.official_image import DISABLE_REQUIRE
from doctor.analysis.packages import installed
from doctor.causes.launch import model_too_new
from doctor.causes.packages import caller_vllm_mismatch, python_unsupported
from doctor.data.libraries import COMPATIBILITY_SWITCH
from doctor.data.release_index.launch import indexed
from doctor.engine.diagnose import findings_of
from doctor.findings import Finding, Severity, Tag
from doctor.findings.cause import Rule
from doctor.snapshot.model import Snapshot
from doctor.snapshot.release import OtherRelease


class _Cost(NamedTuple):
    """What speaks against a release, the weightiest first."""

    breaks: int
    may_not_start: bool = False
    lacks_model: bool = False


def newest_that_works(
    given: Snapshot, candidates: Iterable[Snapshot], rules: Sequence[Rule], ignore: Collection[str]
) -> OtherRelease | None:
    """Judge `candidates`, which are `given` on each release. None if none suits the machine.

    They come newest first. Where something breaks on each, it is the newest with the fewest breaks.
    """
    judging = [
        r for r in rules if Tag.DEPENDS_ON_RELEASE in r.cause.tags and r.cause.id not in ignore
    ]
    of_machine = [rule for rule in judging if Tag.INCOMPATIBLE_MACHINE in rule.cause.tags]
    callers = caller_vllm_mismatch.cause
    others = [rule for rule in judging if rule not in of_machine and rule.cause is not callers]
    # Counted for all releases at once, which is far quicker than describing each fault.
    in_code = Counter[str]() if callers.id in ignore else _breaks_in_code(given)
    best, least = None, _Cost(sys.maxsize)
    for snapshot in candidates:
        assert snapshot.release
        version = snapshot.release.version
        if (cost := _cost_below(least, snapshot, others, _Cost(in_code[version]))) is None:
            continue
        machine = findings_of(snapshot, of_machine)
        variables = [name for finding in machine for name in _variables_for(finding)]
        cost = cost._replace(may_not_start=DISABLE_REQUIRE in variables)
        if cost < least and not any(map(_breaks, machine)):
            is_sound = not (cost.breaks or cost.may_not_start)
            best, least = OtherRelease(version, is_sound, tuple(variables[:1])), cost
        if not any(least):
            break
    return best


def _cost_below(limit: _Cost, snapshot: Snapshot, rules: list[Rule], cost: _Cost) -> _Cost | None:
    """Add what the rules find to `cost`, and give up once that reaches the limit."""
    for rule in rules:
        if cost >= limit:
            break
        findings = findings_of(snapshot, [rule])
        lacks_model = cost.lacks_model or (rule.cause is model_too_new.cause and bool(findings))
        cost = _Cost(cost.breaks + sum(map(_breaks, findings)), False, lacks_model)
    return cost if cost < limit else None


def _breaks(finding: Finding) -> bool:
    """A Python for which wheels are missing is only a warning, and no release to move to."""
    return finding.severity is Severity.ERROR or finding.id == python_unsupported.cause.id


def _breaks_in_code(snapshot: Snapshot) -> Counter[str]:
    """The needs of the user's files and of installed callers that fail, by release."""
    breaks = failing_needs(snapshot.code) if snapshot.code else Counter()
    for caller in () if snapshot.container else snapshot.callers.value or ():
        allowed = allowed_releases(declared_ranges(installed(snapshot)[caller.name]))
        breaks += failing_needs(caller.code) + Counter(set(indexed()) - allowed)
    return breaks


def _variables_for(finding: Finding) -> list[str]:
    return [name for name in (COMPATIBILITY_SWITCH, DISABLE_REQUIRE) if name in finding.remedy.env]
