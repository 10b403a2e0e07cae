"""The NVIDIA driver is older than the CUDA that torch or vLLM was built for.

Only the major version has to fit: a CUDA 12.4 build runs on a CUDA 12.1 driver. Installing
a CUDA toolkit changes nothing here. On a data-centre GPU, a forward-compatibility libcuda that
would be loaded counts in the driver's place. The official image brings one, and may refuse to
start on a driver that is older than its own CUDA.

Seen as: `The NVIDIA driver on your system is too old`, `CUDA driver version is insufficient`
Remedy: a release for the driver's CUDA; on a data-centre GPU, `fix --cuda-compat`; or a newer
driver.
Source: https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html
"""

from collections.abc import Iterator

from doctor.analysis.driver import (
    branch_of,
    describe_limit,
    driver_in_effect,
    forward_libcuda,
    require_the_drivers_own_libcuda,
    vllm_ignores_the_switch,
)
from doctor.analysis.link_faults import evidence, known_faults_of, worst
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.official_image import DISABLE_REQUIRE, refused_for_cuda
from doctor.analysis.stack import cuda_major_needed, describe_vllm, require_nvidia, vllm_cuda_major
from doctor.causes.binaries import cuda_runtime_missing, torch_abi_mismatch
from doctor.causes.driver import compat_lib_mismatch
from doctor.data.cuda import LEAST_DRIVER_BRANCH
from doctor.data.kernels import DRIVER_BRANCH_OF_CUDA
from doctor.data.libraries import COMPATIBILITY_SWITCH, compatibility_is_on
from doctor.findings import Cause, Clue, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Remedy, RunDoctor, SetEnv, UpdateDriver
from doctor.remedies.old_driver import fit_the_driver
from doctor.remedies.torch import restore_torch
from doctor.snapshot.cuda import dotted, major_minor
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.machine import Driver
from doctor.snapshot.model import Snapshot
from doctor.symptoms.loader import UNDEFINED_SYMBOL

cause = Cause(
    "driver-too-old",
    __doc__,
    order=280,
    tags=Tag.DEPENDS_ON_RELEASE
    | Tag.INCOMPATIBLE_MACHINE
    | Tag.STOPS_CONTAINER
    | Tag.BREAKS_EXTENSION
    | Tag.BREAKS_CUDA
    | Tag.HIDES_GPUS
    | Tag.DISPROVED_BY_CUDA,
    priority=Priority.OLD_DRIVER,
)

_OTHER_BUILD_OR_DRIVER = Remedy(
    "Use a vLLM build or image for this driver's CUDA",
    [UpdateDriver(alternative=True), RunDoctor("fix")],
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    require_nvidia(snapshot)
    own, torch = snapshot.driver.require(), snapshot.torch.require()
    yield from _refused_image(snapshot)
    vllm_major = vllm_cuda_major(snapshot) or 0
    needed = cuda_major_needed(snapshot)
    faults = known_faults_of(snapshot, "old-driver")
    least = LEAST_DRIVER_BRANCH.get(needed)
    by_branch = least and (branch_of(own.version) or 0) >= least
    if by_branch and needed <= _cuda_major(own) and not faults:
        return
    driver = driver_in_effect(snapshot)
    offered = _cuda_major(driver)
    if needed <= offered and not faults:
        require_the_drivers_own_libcuda(snapshot)
        return
    level = f"CUDA {dotted(driver.cuda)}" if driver.cuda else f"CUDA {offered}"
    lines = [f"torch {torch.version} was built for CUDA {dotted(torch.cuda)}"] if torch.cuda else []
    if vllm_major:
        lines.append(f"vLLM's extensions need the CUDA {vllm_major} runtime")
    if needed > offered:
        culprit = describe_vllm(snapshot) if vllm_major > offered else f"torch {torch.version}"
        title = f"{culprit} needs CUDA {needed}, but {describe_limit(snapshot)} stops at {level}"
        lines[:0] = _why_the_switch_fails(snapshot)
        if least:
            lines.append(f"CUDA {needed} needs driver {least} or newer")
    else:
        title, lines = f"The libcuda of driver {driver.version} lacks calls that are needed", []
    only_torch = 0 < vllm_major <= offered < needed
    follows = (compat_lib_mismatch.cause,) if needed <= offered else ()
    yield Finding(
        Severity.ERROR if needed > offered else worst(faults),
        title,
        (*lines, *evidence(faults)),
        restore_torch(snapshot) if only_torch else _fit_the_driver(snapshot, needed, offered),
        (torch_abi_mismatch.cause, cuda_runtime_missing.cause) if only_torch else follows,
    )


@cause.signature(
    "unsatisfied condition: cuda>=",
    example="nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.8",
)
def _image_requires_more(ctx: MatchContext) -> Match:
    cuda = major_minor(ctx.find(r"cuda>=(\d+\.\d+)") or "")
    branch = DRIVER_BRANCH_OF_CUDA.get(cuda or (0, 0))
    least = LEAST_DRIVER_BRANCH.get(cuda[0]) if cuda else None
    note = f"From driver {least} on, -e NVIDIA_DISABLE_REQUIRE=1 often runs it as it is"
    update = UpdateDriver(branch, alternative=True, note=note if least else "")
    wanted = f"CUDA {dotted(cuda)}" if cuda else "a newer CUDA"
    title = f"The image requires a driver for {wanted}, and the host's is older"
    return Match(title, Remedy("Use an image for an older CUDA", [update]), driver_evidence(ctx))


@cause.signature(
    "NVIDIA driver on your system is too old",
    "CUDA driver version is insufficient",
    "cudaErrorInsufficientDriver",
    "Please update your GPU driver by downloading",
    "not supported in the installed CUDA driver",
    "compatibility mode is UNAVAILABLE",
    "cudaErrorCallRequiresNewerDriver",
    example="RuntimeError: The NVIDIA driver on your system is too old (found version 12020).",
    role=Role.FATAL,
)
def _old_driver(ctx: MatchContext) -> Match:
    found = ctx.number(r"found version (\d{4,5})")
    level = f"stops at CUDA {found // 1000}.{found % 1000 // 10}, which " if found else ""
    title = f"The NVIDIA driver {level}is too old for the CUDA that this stack was built with"
    return Match(title, _OTHER_BUILD_OR_DRIVER, driver_evidence(ctx))


cause.fixed_signature(
    "Triton Error [CUDA]: device kernel image is invalid",
    example="RuntimeError: Triton Error [CUDA]: device kernel image is invalid",
    title="The driver rejects Triton's kernels, as one does that is older than Triton's CUDA",
    remedy=_OTHER_BUILD_OR_DRIVER,
    role=Role.GENERIC,
)


@cause.symptom(
    UNDEFINED_SYMBOL,
    "driver",
    example="AttributeError: libnvidia-ml.so.1: undefined symbol: nvmlDeviceGetGpuFabricInfoV",
)
def _missing_call(ctx: MatchContext, clue: Clue[str]) -> Match:
    title = f"The NVIDIA driver lacks {clue.name}, a call that newer drivers have"
    return Match(title, _OTHER_BUILD_OR_DRIVER)


def driver_evidence(ctx: MatchContext) -> tuple[str, ...]:
    """A line on the driver, if the text names it."""
    driver = ctx.snapshot.driver.value
    level = f", for CUDA {dotted(driver.cuda)}" if driver and driver.cuda else ""
    return (f"The driver is {driver.version}{level}",) if driver else ()


def _refused_image(snapshot: Snapshot) -> Iterator[Finding]:
    """A driver of the image's major version runs it, if the container starts at all."""
    if (required := refused_for_cuda(snapshot)) is None:
        return
    driver, cuda = snapshot.driver.require(), dotted(required)
    if _cuda_major(driver) >= cuda_major_needed(snapshot):
        update = UpdateDriver(DRIVER_BRANCH_OF_CUDA.get(required), alternative=True)
        yield Finding(
            Severity.WARNING,
            f"The image requires a driver for CUDA {cuda}, and {driver.version} is older",
            (
                f"NVIDIA's container runtime refuses it with: unsatisfied condition: cuda>={cuda}",
                "A GPU that is passed in through CDI is not checked",
            ),
            Remedy("Lift the check, which often does", [SetEnv(DISABLE_REQUIRE, "1"), update]),
        )


def _why_the_switch_fails(snapshot: Snapshot) -> list[str]:
    is_on = compatibility_is_on(snapshot.env.require())
    if not is_on or forward_libcuda(snapshot) or snapshot.published:
        return []
    if vllm_ignores_the_switch(snapshot):
        return [f"{describe_vllm(snapshot)} does not read {COMPATIBILITY_SWITCH}"]
    return [f"{COMPATIBILITY_SWITCH} is set, and vLLM finds no newer libcuda that suits these GPUs"]


def _fit_the_driver(snapshot: Snapshot, needed: int, offered: int) -> Remedy:
    if needed <= offered:
        return Remedy("", [UpdateDriver()])
    return fit_the_driver(snapshot, "", may_go_back=True)


def _cuda_major(driver: Driver) -> int:
    if driver.cuda:
        return driver.cuda[0]
    branch = branch_of(driver.version)
    if branch is None or branch > max(LEAST_DRIVER_BRANCH.values()):
        raise NotKnown(f"driver {driver.version} does not say which CUDA it implements")
    return max((m for m, least in LEAST_DRIVER_BRANCH.items() if branch >= least), default=10)
