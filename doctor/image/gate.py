"""Decide, as a container starts, whether a finding is sure to stop vLLM."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from doctor.collect.runtime.pid import attention_backend
from doctor.findings import Diagnosis, Finding, Remedy, Severity
from doctor.repair.findings import ABOUT_FIT
from doctor.snapshot.fact import known
from doctor.snapshot.model import Snapshot
from doctor.snapshot.runtime import LaunchOrigin

# An error of any other kind may be one that the owner of a derived image has weighed.
_CERTAIN = {
    *("compat-lib-mismatch", "cuda-runtime-missing", "driver-library-mismatch", "driver-too-old"),
    *("extension-missing", "fabric-manager", "gpu-arch-unsupported", "gpu-unhealthy"),
    *("no-gpu-visible", "ptx-too-new", "torch-abi-mismatch"),
}
_MAY_CHOOSE_ATTENTION = re.compile(r"--attention[-_]|--config(?:=|$)|-ac(?:[=.]|$)")
_ENGINES_MAY_BE_ELSEWHERE = re.compile(
    r" (?:--\S+[-_]backend|-dpb)[= ]ray\b| (?:--data.parallel.size.local|-dpl)[= ]0\b"
)


def as_launched(snapshot: Snapshot, command: Sequence[str]) -> Snapshot:
    """With what the entrypoint knows, and the probes do not."""
    # Not every runtime leaves a sign of itself.
    if (host := snapshot.host.value) and not host.container:
        snapshot = replace(snapshot, host=known(replace(host, container="container")))
    # A choice that cannot be read here may well avoid the default attention's kernels.
    if any(map(_MAY_CHOOSE_ATTENTION.match, command)):
        backend = attention_backend(command) or "ANOTHER"
        launch = replace(snapshot.launch.value or LaunchOrigin(), attention_backend=backend)
        snapshot = replace(snapshot, launch=known(launch))
    return snapshot


def is_certain(report: Diagnosis, snapshot: Snapshot, command: Sequence[str]) -> bool:
    if _ENGINES_MAY_BE_ELSEWHERE.search(" ".join(command)):
        return False
    # Without persistence mode, a sound driver can be slow to wake.
    slow = any(fault.hung for fault in snapshot.nvml_faults.value or ())
    certain = _CERTAIN - {"gpu-unhealthy"} if slow else _CERTAIN
    return any(f.severity is Severity.ERROR and f.id in certain for f in report.findings)


def for_an_image(report: Diagnosis) -> Diagnosis:
    """What is changed in a container is lost with it, so each remedy is for the next start."""
    findings = tuple(replace(f, remedy=_remedy(f)) for f in report.findings)
    return replace(report, findings=findings)


def _remedy(finding: Finding) -> Remedy:
    remedy = finding.remedy
    installs = any("install" in command for command in remedy.commands)
    if installs and finding.id in ABOUT_FIT:
        return Remedy(
            "On the host, make an image that suits this machine"
            + ", or update the NVIDIA driver" * (finding.id in ("driver-too-old", "ptx-too-new")),
            (("vllm-doctor", "docker", "--target", "auto", "--build"),),
        )
    if installs:
        return replace(remedy, summary=f"{remedy.summary}, in the image's Dockerfile", undo=())
    if remedy.env and not remedy.commands:
        return replace(remedy, summary=f"{remedy.summary}: {_settings(remedy.env)}", env={})
    return remedy


def _settings(env: Mapping[str, str]) -> str:
    parts = (f"with {name}={value}" if value else f"without {name}" for name, value in env.items())
    return f"start the container {' and '.join(parts)}"
