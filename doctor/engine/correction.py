"""Apply the findings' remedies to the command, until the launch has no error."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.launch.machine import as_launched
from doctor.analysis.launch.release import launch_facts
from doctor.engine.catalog import LAUNCH_RULES
from doctor.engine.diagnose import diagnose
from doctor.findings import Finding, Severity
from doctor.remedies.render.launch import edited_launch
from doctor.snapshot.fact import absent, known
from doctor.snapshot.model import Snapshot

_MOST_ROUNDS = 40


class Correction(NamedTuple):
    """A launch whose errors have been mended by changes to its command."""

    snapshot: Snapshot
    """Of the corrected launch."""
    mended: tuple[Finding, ...]
    """In the order in which their remedies were applied."""
    left: tuple[Finding, ...]
    """Warnings about the launch that no flag mends."""


def corrected(snapshot: Snapshot, ignore: Collection[str] = ()) -> Correction | None:
    """Mend the launch's command. None if nothing needs changing, or no change clears the errors.

    One remedy is applied at a time, since each changes what the others should be.
    """
    mended: list[Finding] = []
    best, seen = None, [launch_facts(snapshot).command]
    for _ in range(_MOST_ROUNDS):
        launched = as_launched(snapshot)
        findings = diagnose(launched, ignore, LAUNCH_RULES).findings
        if mended and not any(finding.severity is Severity.ERROR for finding in findings):
            left = tuple(finding for finding in findings if finding.severity is Severity.WARNING)
            best = Correction(launched, tuple(mended), left)
        edits = ((finding, edited_launch(finding.remedy, launched)) for finding in findings)
        finding, command = next((edit for edit in edits if edit[1] not in seen), (None, None))
        if not (finding and command):
            break
        mended.append(finding)
        seen.append(command)
        serving = replace(
            launch_facts(snapshot), command=command, rejection=absent("the command has changed")
        )
        env = {**snapshot.env.require(), **finding.remedy.env} if finding.remedy.env else None
        snapshot = replace(snapshot, serving=serving, env=known(env) if env else snapshot.env)
    return best
