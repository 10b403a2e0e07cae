"""Keep the installed vLLM with the smallest change, or find what can take its place."""

from collections.abc import Callable
from typing import NamedTuple

from doctor.analysis.gpus import launch_size
from doctor.analysis.packages import parse_version, public_version, satisfies
from doctor.analysis.stack import require_nvidia, vllm_cuda_major
from doctor.analysis.stacks.compatibility import (
    blockers,
)
from doctor.analysis.stacks.release import Build, WheelBinaries
from doctor.analysis.stacks.table import pythons_of
from doctor.causes.packages import python_unsupported
from doctor.findings import Diagnosis, Tag
from doctor.repair.added_packages import explained
from doctor.repair.errors import RepairError
from doctor.repair.findings import errors
from doctor.repair.installed_packages import (
    InstalledPackages,
    described,
    is_local_build,
    is_special_build,
)
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.uv import Unsolvable
from doctor.repair.minimal_change import minimal_change
from doctor.repair.plan import StackRequest
from doctor.repair.stack_steps import SelectedStack, StackSteps, replacement_note
from doctor.repair.stacks.pythons import Python
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.packages import Distribution


class InstalledVllm(NamedTuple):
    """Selects the stack for an environment that has vLLM, where no other is named."""

    builder: LockBuilder
    request: StackRequest
    ask: Callable[[str], bool]

    @property
    def _steps(self) -> StackSteps:
        return StackSteps(self.builder, self.request)

    def keep(self, old: InstalledPackages, vllm: Distribution, report: Diagnosis) -> SelectedStack:
        """Keep the installed vLLM with the smallest change, unless it cannot run here."""
        builder = self.builder
        if not parse_version(vllm.version):
            raise RepairError("the installed vLLM's version cannot be read; name one with --vllm")
        # A launch takes the first GPUs, so only those can force a change.
        build = self._installed_build(old, vllm)
        machine = self._steps.choice.machine_for(build)
        first = dict(list(machine.gpus.items())[: launch_size(old.snapshot)])
        reasons = blockers(build, machine._replace(gpus=first)) if build else []
        incompatible = any(Tag.INCOMPATIBLE_MACHINE in finding.tags for finding in errors(report))
        if build and reasons and not self.request.force:
            return self._steps.added_to(self._instead_of(old, build, reasons))
        python = self._python_for(old, vllm, report)
        added = self._steps.choice.beside_installed(old, python.version)
        if added.vllm and public_version(added.vllm) != public_version(vllm.version):
            return self._steps.with_additions(
                self._steps.moved(python, vllm.version, added.vllm), added
            )
        builder.say(f"Resolving the smallest change to vLLM {vllm.version}")
        torch = old.packages.get("torch")
        new_torch = bool(incompatible and not reasons and torch and is_special_build(torch))
        resolver = builder.resolver(python.version)
        present = {name: package.version for name, package in old.packages.items()}
        wanted = [*added.requirements, *self._steps.for_the_model(present)]
        declared = [bound for bound in self.request.wishes.ranges if bound.specifier]
        declared = [bound._replace(is_addition=False) for bound in declared]
        try:
            lock, kept = minimal_change(
                old, resolver, builder.command, wanted, declared, new_torch=new_torch
            )
        except Unsolvable as failure:
            raise explained(failure, resolver, wanted) from None
        _require_cuda_torch(old, lock)
        for name, version in lock.versions.items():
            package = old.packages.get(name)
            if package and name != "vllm" and is_local_build(package) and old.is_own(package):
                self._confirm_dropping(package, version, vllm.version)
        compat = self._steps.choice.compat(build)
        return SelectedStack(lock.noting(*added.notes), python, kept, True, compat=compat)

    def _installed_build(self, old: InstalledPackages, vllm: Distribution) -> Build | None:
        """Describe vLLM from its own files, and from the table the torch that a repair brings."""
        known = None if is_special_build(vllm) else self.builder.known_build(vllm.version)
        files = tuple(f for f in old.snapshot.kernel_files.value or () if f.package == "vllm")
        if not (major := vllm_cuda_major(old.snapshot)):
            return known
        torch, built = old.packages.get("torch"), old.snapshot.torch.value
        has_own_torch = torch and is_special_build(torch) and built and built.cuda
        wheels = known.wheels if known and not has_own_torch else {}
        glibc = known.wheels["vllm"].glibc if known else (2, 5)
        return Build(vllm.version, {**wheels, "vllm": WheelBinaries(major, glibc, files)})

    def _instead_of(
        self, old: InstalledPackages, build: Build, reasons: list[str]
    ) -> SelectedStack:
        """Try another build of this release, then another release, then advise a new driver."""
        assert old.vllm
        builder, vllm, version = self.builder, old.vllm, public_version(old.vllm.version)
        lead = f"vLLM {described(vllm)} cannot run here: {reasons[0]}."
        default = builder.known_build(version) if is_special_build(vllm) else None
        as_default = bool(default and not blockers(default, builder.machine))
        wheel, index_errors = (
            (None, []) if as_default else self._steps.other_build(default or build)
        )
        if as_default or wheel:
            other = wheel.version if wheel else version
            if is_local_build(vllm) and not self.ask(f"{lead} Drop it for the published {other}?"):
                step = builder.rerun("Take the published build", "--vllm", other)
                raise self._steps.choice.refusal(build, reasons, step)
            locked = builder.variant(wheel) if wheel else builder.release(version)
            return self._steps.checked(locked, replacement_note(vllm.version, reasons))
        best = self._steps.choice.release_for(old)
        may_move = self.request.packages or self.request.model
        if best and (may_move or self.ask(f"{lead} Change to vLLM {best}, the newest that can?")):
            return self._steps.checked(builder.shipped_or_release(best), lead.rstrip("."))
        raise self._steps.choice.refusal(build, reasons + index_errors, old=old)

    def _python_for(self, old: InstalledPackages, vllm: Distribution, report: Diagnosis) -> Python:
        pythons, allowed = self.builder.pythons, vllm.requires_python or ""
        supported = [python for python in pythons_of(vllm.version) if satisfies(python, allowed)]
        unsupported = any(finding.id == python_unsupported.cause.id for finding in report.findings)
        if old.python and not unsupported and old.python not in supported:
            supported.append(old.python)
        if old.stranded and old.python and old.python in supported and not pythons.asked_for:
            # Its compiled packages can be copied only to the Python that they were made for.
            python = next(pythons._replace(examined=None).among([old.python], ""))
            if python.path:
                return python
        return next(pythons.among(supported, f"vLLM {vllm.version}"))

    def _confirm_dropping(self, package: Distribution, version: str, vllm: str) -> None:
        """Raise unless the user agrees to replace a local build with the published `version`."""
        what = f"{package.name} {described(package)}"
        if not self.ask(f"{what} cannot stay. Drop it for the published {version}?"):
            summary = "Take this vLLM with its published dependencies"
            raise RepairError(
                f"{what} would have to give way to {version}, and fix drops no local build unasked",
                next_steps=[self.builder.rerun(summary, "--vllm", public_version(vllm))],
            )


def _require_cuda_torch(old: InstalledPackages, lock: Lock) -> None:
    """Raise if the lock would replace the torch of another accelerator, such as ROCm."""
    try:
        require_nvidia(old.snapshot)
    except NotKnown as other_hardware:
        torch = old.packages.get("torch")
        if lock.versions.get("torch") not in (None, torch and torch.version):
            raise RepairError(f"{other_hardware.reason}, and fix knows only CUDA's torch") from None
