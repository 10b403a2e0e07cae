"""Known bugs of vLLM, from `doctor.data.known_bugs`."""

from __future__ import annotations

from doctor.analysis.logs.context import MatchContext
from doctor.analysis.packages import satisfies
from doctor.data.known_bugs import KNOWN_BUGS, Bug
from doctor.findings import Remedy
from doctor.rules.logs.remedies import another_vllm
from doctor.rules.logs.signature import Cause, Signatures

signatures = Signatures()


@signatures.add("known-vllm-bug", *dict.fromkeys(cue for bug in KNOWN_BUGS for cue in bug.cues))
def known_bug(seen: MatchContext) -> Cause | None:
    bug = next((bug for bug in KNOWN_BUGS if _is_met(seen, bug)), None)
    if bug is None:
        return None
    summary = ". ".join(filter(None, (bug.way_round, bug.mended and f"vLLM {bug.mended} mends it")))
    if bug.flags or not bug.mended:
        remedy = Remedy(summary, flags=bug.flags)
    else:
        remedy = another_vllm(seen, summary, f">={bug.mended}")
    hit = (f"It hits vLLM {bug.versions}",) * bool(bug.versions)
    return Cause(bug.summary, remedy, (*hit, f"Reported in {bug.source}"))


def _is_met(seen: MatchContext, bug: Bug) -> bool:
    # Spaces count here: one of these differs from a real limit by a single missing one.
    if not any(cue in seen.entry.text for cue in bug.cues):
        return False
    if bug.within and not seen.within(*bug.within):
        return False
    settings = ((seen.setting(name) or "", part) for name, part in bug.settings)
    if not all(
        value.lower().startswith(part) or f"/{part}" in value.lower() for value, part in settings
    ):
        return False
    # These stop a start, so a server that came up before was another launch.
    version = None if seen.entry.stage == "serving" else seen.version_of("vllm")
    # A build from the main branch is numbered after a release that it is far from.
    return not version or "dev" in version or satisfies(version, bug.versions) is not False
