"""Kernels reach this GPU only as PTX, which this driver is too old to compile.

PTX is compiled by the driver on first use, and a driver knows no PTX newer than its own
CUDA. That is the wheel's CUDA, which may be newer than torch's. It is an error if every
model needs those kernels, and a warning if only some do.

Seen as: `the provided PTX was compiled with an unsupported toolchain`
Remedy: a release built with an older CUDA, or a newer driver.
Source: https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html
"""

from collections.abc import Iterator
from contextlib import suppress

from doctor.analysis.driver import describe_limit, driver_in_effect
from doctor.analysis.kernel_fit import Obstacle, purpose_of
from doctor.analysis.kernel_reach import is_marlin, models_hit, needs_marlin, reach
from doctor.analysis.kernels import (
    blocked_gpus,
    describe_gpu,
    obstacles_by_gpu,
    require_all_read,
)
from doctor.analysis.launch.hardware import weakest_gpu
from doctor.analysis.link_faults import short_path
from doctor.analysis.logs.context import MatchContext
from doctor.causes.driver import driver_too_old, gpu_arch_unsupported
from doctor.data.kernels import CUDA_OF_PTX
from doctor.findings import Cause, Finding, Match, Priority, Severity, Tag
from doctor.remedies.actions import Remedy, RunDoctor, UpdateDriver
from doctor.remedies.gpus import use_supported_gpus
from doctor.remedies.old_driver import fit_the_driver
from doctor.snapshot.cuda import dotted
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

cause = Cause(
    "ptx-too-new",
    __doc__,
    order=300,
    tags=Tag.DEPENDS_ON_RELEASE
    | Tag.INCOMPATIBLE_MACHINE
    | Tag.STOPS_CONTAINER
    | Tag.ASSUMES_WHEEL,
    priority=Priority.OLD_DRIVER,
)

_NEEDS_MARLIN = "This model's quantization runs on Marlin, which fails as the weights are repacked"


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    blocked = list(blocked_gpus(snapshot, "newer-ptx"))
    driver = driver_in_effect(snapshot)
    if driver.cuda is None:
        raise NotKnown(f"{describe_limit(snapshot)} does not say which CUDA it implements")
    for gpu, severity, found in blocked:
        ptx = max(obstacle.ptx or (0, 0) for obstacle in found)
        cuda = CUDA_OF_PTX.get(ptx)
        needs = f"CUDA {dotted(cuda)}" if cuda else "a newer CUDA"
        if severity is Severity.WARNING and _launch_lacks_marlin(snapshot):
            severity, lines = Severity.ERROR, [_NEEDS_MARLIN, *models_hit(gpu, found)]
        else:
            lines = reach(snapshot, gpu, found)
        yield Finding(
            severity,
            f"{'Needed' if found[0].fatal else 'Some'} kernels reach the {describe_gpu(gpu)} only "
            f"as PTX for {needs}, and {describe_limit(snapshot)} stops at CUDA "
            f"{dotted(driver.cuda)}",
            tuple(lines),
            use_supported_gpus(snapshot, found) or _for_this_driver(snapshot, severity, found),
            follows=(driver_too_old.cause, gpu_arch_unsupported.cause),
            subject=gpu.name,
            details=tuple(map(_only_as_ptx, found)),
        )
    for _, _, found in blocked_gpus(snapshot, "unknown-ptx"):
        version = dotted(found[0].ptx or (0, 0))
        raise NotKnown(f"PTX {version} and this driver are newer than vllm-doctor knows")
    require_all_read(snapshot)


@cause.signature(
    "PTX was compiled with an unsupported toolchain",
    "cudaErrorUnsupportedPtxVersion",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
    example="RuntimeError: the provided PTX was compiled with an unsupported toolchain.",
)
def _new_ptx(ctx: MatchContext) -> Match:
    note = "On data-centre GPUs, fix --cuda-compat serves too, with no root"
    if ctx.within("flash_attn", innermost=4):
        note += ". Another attention backend, such as TRITON_ATTN, avoids these kernels"
    update = UpdateDriver(alternative=True, note=note)
    remedy = Remedy("Use a vLLM build or image for this driver's CUDA", [update, RunDoctor("fix")])
    title = "A kernel comes as PTX from a newer CUDA than this driver can compile"
    return Match(title, remedy, driver_too_old.driver_evidence(ctx))


def _launch_lacks_marlin(snapshot: Snapshot) -> bool:
    """Whether a launch is given whose quantization needs Marlin, and Marlin is blocked."""
    with suppress(NotKnown):
        gpu, _ = weakest_gpu(snapshot)
        blocked = obstacles_by_gpu(snapshot).get(gpu, ())
        return needs_marlin(snapshot, gpu) and any(
            obstacle.kind == "newer-ptx" and is_marlin(obstacle) for obstacle in blocked
        )
    return False


def _for_this_driver(snapshot: Snapshot, severity: Severity, found: list[Obstacle]) -> Remedy:
    fatal = [obstacle.file for obstacle in found if obstacle.fatal and obstacle.file]
    if not fatal:
        lead = "Models that use none of these kernels run as it is. For the others,"
    elif all(purpose_of(file).is_attention for file in fatal):
        lead = "Another attention backend, such as TRITON_ATTN, serves some models. For all,"
    else:
        lead = "To run it,"
    in_vllm = any(obstacle.file and obstacle.file.package == "vllm" for obstacle in found)
    # Going back for a mere warning may lose the very model that this release was chosen for.
    return fit_the_driver(snapshot, lead, may_go_back=in_vllm and severity is Severity.ERROR)


def _only_as_ptx(obstacle: Obstacle) -> str:
    assert obstacle.file
    file, version = obstacle.file, dotted(obstacle.ptx or (0, 0))
    count, total = (sum(s.count for s in sets) for sets in (obstacle.sets, file.sets))
    return (
        f"{short_path(file.path)}: {count} of {total} fat binaries have only PTX {version} for it"
    )
