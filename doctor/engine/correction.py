"""Apply the findings' remedies to the command, until the launch has no error."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.launch.machine import as_launched
from doctor.analysis.launch.release import launch_facts
from doctor.analysis.launch.settings import BATCH, GPU_MEMORY_UTILIZATION, LENGTH, SEQUENCES
from doctor.engine.catalog import LAUNCH_RULES
from doctor.engine.diagnose import diagnose
from doctor.findings import Finding, Severity
from doctor.remedies.actions import SetFlag
from doctor.remedies.render.launch import edited_launch
from doctor.snapshot.fact import Fact, absent, known
from doctor.snapshot.model import Snapshot
from doctor.snapshot.rehearsal import Rehearsal

_MOST_ROUNDS = 40
_LIMITS = (LENGTH, GPU_MEMORY_UTILIZATION, BATCH, SEQUENCES, "--enforce-eager", "--port")
"""They change neither the weights nor the cache of one token."""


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
        snapshot = replace(snapshot, rehearsal=_still_true(snapshot, finding, findings))
        snapshot = replace(snapshot, serving=serving, env=known(env) if env else snapshot.env)
    return best


def _still_true(
    snapshot: Snapshot, mended: Finding, findings: Sequence[Finding]
) -> Fact[Rehearsal]:
    """What a rehearsal says of the command, once the remedy of `mended` has changed that."""
    if (rehearsal := snapshot.rehearsal.value) is None:
        return snapshot.rehearsal
    if any(f.trial and (f is mended or f.caused_by == mended.id) for f in findings):
        return absent("the command has changed")
    same_sizes = all(isinstance(a, SetFlag) and a.name in _LIMITS for a in mended.remedy.actions)
    return known(rehearsal if same_sizes else replace(rehearsal, ranks=(), swap_refusal=None))
