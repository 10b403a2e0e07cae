"""The launch's port and shared memory, and the kernels that its quantization needs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from doctor.analysis.launch.hardware import weakest_gpu
from doctor.analysis.launch.precision import method_of, quant_format_of
from doctor.analysis.launch.release import serving_of
from doctor.analysis.launch.settings import launch_flags
from doctor.analysis.launch.shape import shape_of
from doctor.data.flags import USUAL_PORT
from doctor.findings import Finding, Remedy, Severity
from doctor.rules import host, kernels
from doctor.rules.rule import rule
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

_PROBLEMS = {
    "taken": "Another process listens on port {port}",
    "privileged": "This user may not listen on port {port}",
    "foreign": "{address} is no address of this machine",
}


@rule("port-in-use")
def port_in_use(snapshot: Snapshot) -> Iterator[Finding]:
    serving = serving_of(snapshot)
    container, wanted = (
        serving.command.container,
        launch_flags(snapshot).count("--port") or USUAL_PORT,
    )
    is_published = bool(container and not container.host_network)
    for port in serving.ports.optional() or ():
        mended = (
            launch_flags(snapshot).text("--host") != port.address
            if port.problem == "foreign"
            else wanted != port.number
        )
        if not port.problem or (mended and not is_published):
            continue
        flags = ("--port", str(port.free)) if port.free else ()
        if is_published:
            remedy = Remedy("Publish it elsewhere" + f", such as on port {port.free}" * bool(flags))
        elif port.problem == "foreign":
            remedy = Remedy("Give one of its own addresses, or 127.0.0.1")
        else:
            remedy = Remedy(
                "Choose another port" + ", or stop that process" * (port.problem == "taken"),
                flags=flags,
            )
        yield Finding(
            Severity.ERROR,
            _PROBLEMS[port.problem].format(port=port.number, address=port.address),
            (f"Binding {port.address or '0.0.0.0'}:{port.number} fails",),
            remedy,
            id="" if port.problem == "taken" else "flag-invalid",
        )


@rule("shm-too-small")
def shm_too_small(snapshot: Snapshot) -> Iterator[Finding]:
    container = serving_of(snapshot).command.container
    for finding in host.shm_too_small.judge(snapshot):
        larger = Remedy("Give the container more", run_flags=("--shm-size", "8g"))
        yield replace(finding, remedy=larger) if container and container.shm else finding


@rule("ptx-too-new")
def ptx_too_new(snapshot: Snapshot) -> Iterator[Finding]:
    """What `check` can only warn of is an error for a model that needs those kernels."""
    for finding in kernels.ptx_too_new.judge(snapshot):
        if finding.severity is Severity.WARNING and _lacks_marlin(snapshot):
            line = (
                "This model's quantization runs on Marlin, which fails as the weights are repacked"
            )
            finding = replace(finding, severity=Severity.ERROR, evidence=(line, *finding.evidence))
        yield finding


def _lacks_marlin(snapshot: Snapshot) -> bool:
    """Source: `_POSSIBLE_KERNELS` in vLLM. On Hopper, Machete comes first for dense layers."""
    with suppress(NotKnown):
        packing, (gpu, capability) = quant_format_of(snapshot), weakest_gpu(snapshot)
        chosen = any(
            name in launch_flags(snapshot) for name in ("--moe-backend", "--linear-backend")
        )
        if not packing or chosen or method_of(snapshot) == "moe_wna16":
            return False
        in_groups = packing.family in ("gptq", "awq") or packing.scheme == "wNa16"
        needs_it = in_groups and (capability != 90 or bool(shape_of(snapshot).experts))
        return needs_it and kernels.marlin_is_blocked(snapshot, gpu)
    return False
