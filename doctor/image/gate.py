"""Decide, as a container starts, whether a finding is sure to stop vLLM."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from doctor.analysis.severity import Severity
from doctor.causes.driver import gpu_unhealthy
from doctor.collect.runtime.pid import attention_backend
from doctor.findings import Diagnosis, Finding, Tag
from doctor.remedies.render.container import render_for_container
from doctor.snapshot.fact import known
from doctor.snapshot.model import Snapshot
from doctor.snapshot.runtime import LaunchOrigin

_MAY_CHOOSE_ATTENTION = re.compile(r"--attention[-_]|--config(?:=|$)|-ac(?:[=.]|$)")
_ENGINES_MAY_BE_ELSEWHERE = re.compile(
    r" (?:--\S+[-_]backend|-dpb)[= ]ray\b| (?:--data.parallel.size.local|-dpl)[= ]0\b"
)


def as_in_container(snapshot: Snapshot, command: Sequence[str]) -> Snapshot:
    """Add what only the entrypoint knows: that this is a container, and vLLM's command."""
    snapshot = snapshot.in_a_container("container")
    # A choice that cannot be read here may well avoid the default attention's kernels.
    if any(map(_MAY_CHOOSE_ATTENTION.match, command)):
        backend = attention_backend(command) or "ANOTHER"
        launch = replace(snapshot.launch.value or LaunchOrigin(), attention_backend=backend)
        snapshot = replace(snapshot, launch=known(launch))
    return snapshot


def is_certain(report: Diagnosis, snapshot: Snapshot, command: Sequence[str]) -> bool:
    """Whether the report has an error that is sure to stop this command."""
    if _ENGINES_MAY_BE_ELSEWHERE.search(" ".join(command)):
        return False
    # Without persistence mode, a sound driver can be slow to wake.
    slow = any(fault.hung for fault in snapshot.nvml_faults.value or ())
    errors = (f for f in report.findings if f.severity is Severity.ERROR)
    certain = (f for f in errors if Tag.STOPS_CONTAINER in f.tags)
    return any(not (slow and f.id == gpu_unhealthy.cause.id) for f in certain)


def for_an_image(report: Diagnosis, snapshot: Snapshot) -> Diagnosis:
    """Word each remedy for the container's next start, since a change made in it is lost."""

    def reworded(finding: Finding) -> Finding:
        incompatible = Tag.INCOMPATIBLE_MACHINE in finding.tags
        instructions = render_for_container(finding.remedy, snapshot, incompatible=incompatible)
        return replace(finding, instructions=instructions)

    return replace(report, findings=tuple(map(reworded, report.findings)))
