"""Choose the stack: the one asked for, or the least that clears the findings on this machine."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from doctor.analysis.gpus import launch_size
from doctor.analysis.packages import parse_version, public_version, satisfies
from doctor.analysis.stack import require_nvidia, vllm_cuda_major
from doctor.data.targets import AUTO, NIGHTLY, TARGETS
from doctor.findings import Diagnosis, Instructions
from doctor.repair.errors import FetchError, NotFound, RepairError
from doctor.repair.findings import ABOUT_FIT, errors
from doctor.repair.installed_packages import (
    InstalledPackages,
    described,
    is_local_build,
    is_special_build,
)
from doctor.repair.lock_builder import LockBuilder, Locked
from doctor.repair.locks.lock import Lock
from doctor.repair.minimal_change import smallest_change
from doctor.repair.plan import StackRequest
from doctor.repair.stacks.compatibility import (
    blockers,
    incompatibilities,
    least_driver,
    might_run_as,
    nearest_for,
    newest_for,
)
from doctor.repair.stacks.machine import Machine
from doctor.repair.stacks.pythons import Python
from doctor.repair.stacks.release import Build, Part
from doctor.repair.stacks.table import pythons_of
from doctor.repair.stacks.vllm_index import Wheel
from doctor.snapshot.cuda import dotted
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.packages import Distribution


class SelectedStack(NamedTuple):
    lock: Lock
    python: Python
    kept: tuple[Distribution, ...] = ()
    """Parts of the stack that are copied, since no index has them."""
    is_smallest: bool = False
    warnings: tuple[str, ...] = ()


class StackSelector:
    """`ask` puts a question that only a person may answer, and which `--yes` does not."""

    def __init__(
        self, builder: LockBuilder, request: StackRequest, ask: Callable[[str], bool]
    ) -> None:
        self._smith = builder
        self._machine = builder.machine
        self._request = request
        self._ask = ask
        self._again = builder.again

    def choose(self, old: InstalledPackages | None, report: Diagnosis) -> SelectedStack:
        request, builder = self._request, self._smith
        if request.lock is not None:
            return self._judged(builder.file(request.lock))
        if request.vllm is not None:
            return self._release(request.vllm)
        if request.target not in (None, AUTO):
            return self._judged(builder.target(str(request.target)))
        if request.target is None and old and old.vllm:
            return self._keeping(old, old.vllm, report)
        return self._newest()

    def _newest(self) -> SelectedStack:
        self._smith.require_the_tables_machine("the table that auto chooses from is")
        if not (self._machine.gpus and self._machine.driver):
            classes = [
                Instructions(
                    f"For a CUDA {dotted(target.driver_cuda)} driver, {target.oldest} to "
                    f"{target.newest}",
                    ((*self._again, "--target", name),),
                )
                for name, target in TARGETS.items()
            ]
            raise RepairError("no GPU is visible, so name a target with --target", ways=classes)
        release = newest_for(self._machine)
        if release is None:
            newest = newest_for(self._machine._replace(driver=None))
            build = self._smith.known_build(newest.version) if newest else None
            ways = list(self._newer_driver(build)) if build else []
            raise RepairError(
                "no release in the table runs on this driver and these GPUs", ways=ways
            )
        return self._judged(self._smith.newest(release.version))

    def _release(self, version: str) -> SelectedStack:
        build = self._smith.known_build(version)
        if build and not self._request.force and (reasons := blockers(build, self._machine)):
            wheel, unasked = self._other_build(build)
            if wheel is None:
                raise self._refusal(build, reasons + unasked)
            return self._judged(self._smith.variant(wheel), _because(version, reasons))
        return self._judged(self._smith.release(version))

    def _judged(self, locked: Locked, *notes: str) -> SelectedStack:
        machine, lock, build = self._machine, locked.lock, locked.build
        found = incompatibilities(build, machine) if build else []
        fatal = [misfit.words for misfit in found if misfit.fatal]
        if lock.glibc and machine.glibc and machine.glibc < lock.glibc:
            fatal.append(f"its wheels need glibc {dotted(lock.glibc)}, not {dotted(machine.glibc)}")
        if fatal and not self._request.force:
            raise self._refusal(build or Build(lock.versions["vllm"], {}), fatal)
        warnings = [f"It cannot run on this machine: {words}" for words in fatal]
        warnings += [f"Not all models will run: {m.words}" for m in found if not m.fatal]
        return SelectedStack(lock, locked.python, warnings=(*notes, *warnings))

    def _keeping(
        self, old: InstalledPackages, vllm: Distribution, report: Diagnosis
    ) -> SelectedStack:
        if not parse_version(vllm.version):
            raise RepairError("the installed vLLM's version cannot be read; name one with --vllm")
        # A launch takes the first GPUs, so only those can force a change.
        first = dict(list(self._machine.gpus.items())[: launch_size(old.snapshot)])
        build = self._installed_build(old, vllm)
        reasons = blockers(build, self._machine._replace(gpus=first)) if build else []
        unfit = [finding for finding in errors(report) if finding.id in ABOUT_FIT]
        if build and reasons and not self._request.force:
            return self._instead_of(vllm, build, reasons)
        python = self._python_for(old, vllm, report)
        self._smith.say(f"Resolving the smallest change to vLLM {vllm.version}")
        torch = old.packages.get("torch")
        new_torch = bool(unfit and not reasons and torch and is_special_build(torch))
        resolver = self._smith.resolver(python.version)
        lock, kept = smallest_change(old, resolver, self._again, new_torch=new_torch)
        self._guard_special_builds(old, lock)
        return SelectedStack(lock, python, kept, is_smallest=True)

    def _installed_build(self, old: InstalledPackages, vllm: Distribution) -> Build | None:
        """vLLM's own files outrank the table. Its torch is the one that a repair would bring."""
        known = None if is_special_build(vllm) else self._smith.known_build(vllm.version)
        files = tuple(f for f in old.snapshot.kernel_files.value or () if f.package == "vllm")
        if not (major := vllm_cuda_major(old.snapshot)):
            return known
        parts = dict(known.parts) if known else {}
        torch, built = old.packages.get("torch"), old.snapshot.torch.value
        if torch and is_special_build(torch) and built and built.cuda:
            parts = {}
        glibc = known.parts["vllm"].glibc if known else (2, 5)
        return Build(vllm.version, {**parts, "vllm": Part(major, glibc, files)})

    def _instead_of(self, vllm: Distribution, build: Build, reasons: list[str]) -> SelectedStack:
        """By harm: another build of this release, then the nearest release, then a new driver."""
        builder, version = self._smith, public_version(vllm.version)
        lead = f"vLLM {described(vllm)} cannot run here: {reasons[0]}."
        default = builder.known_build(version) if is_special_build(vllm) else None
        as_default = bool(default and not blockers(default, self._machine))
        wheel, unasked = (None, []) if as_default else self._other_build(default or build)
        if as_default or wheel:
            other = wheel.version if wheel else version
            if is_local_build(vllm) and not self._ask(f"{lead} Drop it for the published {other}?"):
                way = Instructions("Take the published build", ((*self._again, "--vllm", other),))
                raise self._refusal(build, reasons, way)
            locked = builder.variant(wheel) if wheel else builder.release(version)
            return self._judged(locked, _because(vllm.version, reasons))
        nearest = nearest_for(self._machine, version)
        if nearest and self._ask(f"{lead} Change to vLLM {nearest.version}, the nearest that can?"):
            return self._judged(builder.newest(nearest.version))
        raise self._refusal(build, reasons + unasked)

    def _other_build(self, build: Build) -> tuple[Wheel | None, list[str]]:
        """With the reason, if vLLM's index could not be asked."""
        machine = self._machine
        if blockers(build, machine._replace(driver=None)):
            return None, []
        try:
            with suppress(NotFound):
                wheels = self._smith.vllm_index.builds(public_version(build.version))
                fitting = [wheel for wheel in wheels if might_run_as(build, wheel.cuda, machine)]
                # The newest that the driver fully knows, or else the oldest.
                known = [w for w in fitting if machine.driver and w.cuda <= machine.driver]
                return next(iter(known[-1:] or fitting), None), []
        except FetchError as error:
            return None, [f"another build of it may exist, but {error}"]
        return None, []

    def _refusal(self, build: Build, reasons: list[str], *first: Instructions) -> RepairError:
        ways = list(first)
        nearest = nearest_for(self._machine, build.version)
        if nearest and nearest.version != build.version:
            command = (*self._again, "--vllm", nearest.version)
            ways.append(Instructions("Take the nearest release that runs here", (command,)))
        ways += self._newer_driver(build) if build.parts else ()
        if self._smith.installing:
            ways.append(Instructions("For another machine, --force builds it all the same"))
        else:
            command = (*self._again, "--vllm", public_version(build.version))
            ways.append(Instructions("For another machine, name the release", (command,)))
        target = self._request.target
        name = f"target {target}, with " * (target in (*TARGETS, NIGHTLY))
        message = f"{name}vLLM {build.version}{',' * bool(name)} cannot run here: {reasons[0]}"
        return RepairError(message, details=reasons[1:], ways=ways)

    def _newer_driver(self, build: Build) -> Iterator[Instructions]:
        machine: Machine = self._machine
        if blockers(build, machine) and (driver := least_driver(build, machine)):
            yield Instructions(
                f"For vLLM {build.version}, update the NVIDIA driver to {driver} or newer"
            )

    def _python_for(self, old: InstalledPackages, vllm: Distribution, report: Diagnosis) -> Python:
        pythons = self._smith.pythons
        supported = [
            p for p in pythons_of(vllm.version) if satisfies(p, vllm.requires_python or "")
        ]
        unsupported = any(finding.id == "python-unsupported" for finding in report.findings)
        if old.python and not unsupported and old.python not in supported:
            supported.append(old.python)
        if old.stranded and old.python in supported:
            # Its compiled packages can be copied only to the Python that they were made for.
            same = pythons._replace(examined=Python(str(old.python)))
            python = next(same.among([str(old.python)], "")) if not pythons.asked_for else None
            if python and python.path:
                return python
        return next(pythons.among(supported, f"vLLM {vllm.version}"))

    def _guard_special_builds(self, old: InstalledPackages, lock: Lock) -> None:
        try:
            require_nvidia(old.snapshot)
        except NotKnown as other_hardware:
            torch = old.packages.get("torch")
            if "torch" in lock.versions and not (torch and torch.version == lock.versions["torch"]):
                raise RepairError(
                    f"{other_hardware.reason}, and fix knows only CUDA's torch"
                ) from None
        for pin in lock.pins:
            package = old.packages.get(pin.name)
            if package and pin.name != "vllm" and is_local_build(package) and old.is_own(package):
                what = f"{pin.name} {described(package)}"
                if not self._ask(f"{what} cannot stay. Drop it for the published {pin.version}?"):
                    assert old.vllm
                    command = (*self._again, "--vllm", public_version(old.vllm.version))
                    raise RepairError(
                        f"{what} would have to give way to {pin.version}, and fix drops no local "
                        "build unasked",
                        ways=[
                            Instructions(
                                "Take this vLLM with its published dependencies", (command,)
                            )
                        ],
                    )


def _because(version: str, reasons: list[str]) -> str:
    return f"Another build takes the place of vLLM {version}: {reasons[0]}"
