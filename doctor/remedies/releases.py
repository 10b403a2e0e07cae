"""Choose a release of vLLM to offer in a remedy."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from doctor.analysis.callers import allowed_by_callers
from doctor.analysis.drift import joined
from doctor.analysis.launch.model_config import whole_config
from doctor.analysis.official_image import DISABLE_REQUIRE
from doctor.analysis.packages import (
    installed,
    installed_if_known,
    minor_of,
    parse_version,
    public_version,
)
from doctor.analysis.stack import cuda_major_needed
from doctor.analysis.stacks.choice import Needs, Upgrade, choose, compat_for, heeding, upgrade_from
from doctor.analysis.stacks.compatibility import needed_driver, without_display_cards
from doctor.analysis.stacks.machine import Machine, machine_of
from doctor.analysis.stacks.model_needs import ModelNeeds, needs_of
from doctor.analysis.stacks.release import Build, Release, WheelBinaries
from doctor.analysis.stacks.table import build_of, find_release
from doctor.data.cuda_compat import CudaCompat
from doctor.remedies.actions import InstallVllm, Remedy, Run, UpdateDriver
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot


class Offer(NamedTuple):
    """The release that a remedy names, and a newer one that the driver is too old for."""

    release: Release | None
    upgrade: Upgrade | None
    machine: Machine
    model: ModelNeeds | None


def offer(snapshot: Snapshot, action: InstallVllm) -> Offer:
    """Choose as `fix` does. Installed callers, and conda's Python, are heeded if they can be."""
    machine, packages = without_display_cards(machine_of(snapshot)), installed_if_known(snapshot)
    vllm, interpreter, model = packages.get("vllm"), snapshot.interpreter.value, _model(snapshot)
    version = parse_version(public_version(vllm.version)) if vllm and action.newer else None
    later = f">{version}" if version and not version.is_devrelease else ""
    needs = Needs(joined(action.specifier, later), model.releases if model else None)
    if interpreter and interpreter.kind == "conda":
        on_its_python = needs._replace(python=minor_of(interpreter.version))
        needs = on_its_python if choose(machine, on_its_python) else needs
    needs = heeding(allowed_by_callers(snapshot).values(), machine, needs)
    return Offer(choose(machine, needs), upgrade_from(machine, needs), machine, model)


def is_another_release(release: Release | None, snapshot: Snapshot) -> bool:
    """Whether there is a release to offer, and it is not the one that is installed."""
    vllm = installed(snapshot).get("vllm")
    # A build for other GPUs is mended by the index's wheel of the same number.
    same = release and vllm and vllm.origin == "index" and vllm.version == release.version
    return bool(release) and not same


def keeping_this_release(snapshot: Snapshot) -> tuple[int | None, CudaCompat | None]:
    """Return the driver branch, and the `cuda-compat`, with which all of this build runs."""
    machine, vllm = without_display_cards(machine_of(snapshot)), installed(snapshot).get("vllm")
    release = find_release(vllm.version) if vllm else None
    kernels = snapshot.kernel_files.value or (build_of(release).kernels if release else ())
    binaries = WheelBinaries(cuda_major_needed(snapshot), (2, 5), kernels)
    build = Build(vllm.version if vllm else "0", {"vllm": binaries})
    driver = needed_driver(build, machine) or needed_driver(build.without_kernels(), machine)
    is_ours = machine.gpus and not snapshot.published
    return (driver.branch if driver else None), compat_for(build, machine) if is_ours else None


def _model(snapshot: Snapshot) -> ModelNeeds | None:
    with suppress(NotKnown):
        needs = needs_of(whole_config(snapshot))
        return needs if needs and needs.releases else None
    return None


def describe_alternative(snapshot: Snapshot) -> str | None:
    """The newest release that `preflight` found to do, as a version or as an image's tag."""
    if not (other := snapshot.release and snapshot.release.alternative):
        return None
    is_official = snapshot.container and snapshot.container.is_official
    name = f"vllm/vllm-openai:v{other.version}" if is_official else f"vLLM {other.version}"
    return name + "".join(f" with -e {variable}=1" for variable in other.variables)


def move_to_alternative(snapshot: Snapshot, updates: Sequence[UpdateDriver] = ()) -> Remedy:
    """For a published release that this machine cannot run."""
    release, name = snapshot.release, describe_alternative(snapshot)
    other = release.alternative if release else None
    if other and DISABLE_REQUIRE not in other.variables:
        why = (
            "the newest on which nothing breaks"
            if other.nothing_breaks
            else "which suits this machine"
        )
        return Remedy(f"Use {name}, {why}", updates)
    if not (release and release.image):
        return Remedy("No release from the index runs here. Build vLLM from source", updates)
    if other is None:
        return Remedy("No official tag runs on this machine. Build vLLM from source", updates)
    summary = (
        f"No official tag is sure to start on this driver, though {name} may. Build an image "
        "that suits this machine"
    )
    return Remedy(
        summary, [Run(("vllm-doctor", "docker", "--target", "auto", "--build")), *updates]
    )
