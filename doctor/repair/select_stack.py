"""Choose the stack: the one asked for, or the least that clears the findings on this machine."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.gpus import launch_size
from doctor.analysis.packages import parse_version, public_version, satisfies
from doctor.analysis.stack import require_nvidia, vllm_cuda_major
from doctor.analysis.stacks.choice import why_no_compat
from doctor.analysis.stacks.compatibility import (
    blockers,
    default_torch_lacks_cuda,
    incompatibilities,
    might_run_as,
)
from doctor.analysis.stacks.release import Build, WheelBinaries
from doctor.analysis.stacks.table import pythons_of, table
from doctor.causes.packages import python_unsupported
from doctor.data.cuda import ON_PYTORCHS_INDEX
from doctor.data.cuda_compat import CudaCompat
from doctor.data.targets import AUTO
from doctor.findings import Diagnosis, Tag
from doctor.remedies.instructions import Instructions
from doctor.repair.added_packages import AddedPackages, NeedsSource, Scope, explained
from doctor.repair.errors import FetchError, NotFound, RepairError
from doctor.repair.findings import errors
from doctor.repair.installed_packages import (
    InstalledPackages,
    described,
    is_local_build,
    is_special_build,
)
from doctor.repair.lock_builder import LockBuilder, LockedStack
from doctor.repair.locks.extending import anchors, extended
from doctor.repair.locks.lock import Lock, Pin
from doctor.repair.locks.uv import Unsolvable
from doctor.repair.locks.wishes import Wishes
from doctor.repair.minimal_change import minimal_change
from doctor.repair.plan import StackRequest
from doctor.repair.release_choice import ReleaseChoice
from doctor.repair.stacks.lock_faults import cuda_faults, version_faults
from doctor.repair.stacks.pythons import Python
from doctor.repair.stacks.vllm_index import IndexedWheel
from doctor.snapshot.cuda import dotted
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.packages import Distribution
from doctor.snapshot.secrets import without_credentials

_FAULT_NOTE = "Known fault: "


class SelectedStack(NamedTuple):
    """The lock and the Python that an environment or an image will have."""

    lock: Lock
    python: Python
    kept: tuple[Distribution, ...] = ()
    """Parts of the stack that stay as they are, since no index has them."""
    is_smallest: bool = False
    """It is the installed vLLM, with every version that can stay."""
    warnings: tuple[str, ...] = ()
    compat: CudaCompat | None = None
    without_additions: Lock | None = None
    """The lock that `--with` and `--model` have added to."""


class StackSelector(NamedTuple):
    """Chooses a stack for a request, and refuses one that is incompatible with the machine."""

    builder: LockBuilder
    request: StackRequest
    ask: Callable[[str], bool]
    """Puts a question that only a person may answer, and that `--yes` does not."""

    def choose(self, old: InstalledPackages | None, report: Diagnosis) -> SelectedStack:
        """Lock the stack that was named, or else keep the installed vLLM, or take the newest."""
        if self.request.cuda_compat and (reason := why_no_compat(self.builder.machine)):
            raise RepairError(f"--cuda-compat cannot serve here: {reason}")
        try:
            chosen = self._faultless(self._choose(old, report), old)
        except NeedsSource as error:
            raise RepairError(str(error), next_steps=[self._allowing(error.names)]) from None
        except Unsolvable as failure:
            if names := sorted(set(failure.lacking_wheels) - {"vllm", *ON_PYTORCHS_INDEX}):
                failure.next_steps += (self._allowing(names),)
            raise
        model, notes = self.request.model, list(chosen.warnings)
        kept = {package.name: package.version for package in chosen.kept}
        notes += filter(None, [model and model.objection_to((kept | chosen.lock.versions)["vllm"])])
        if self.request.cuda_compat and not chosen.compat:
            notes.append("No forward-compatibility libcuda is added: none would run more of it")
        return chosen._replace(warnings=tuple(notes))

    def _allowing(self, names: Sequence[str]) -> Instructions:
        every = (*self.builder.from_source, *names)
        flags = (word for name in every for word in ("--allow-source", name))
        return self.builder.rerun("To build from source", *self.request.flags, *flags)

    @property
    def _choice(self) -> ReleaseChoice:
        return ReleaseChoice(self.builder, self.request)

    def _choose(self, old: InstalledPackages | None, report: Diagnosis) -> SelectedStack:
        request, choice, pinned = self.request, self._choice, self.request.wishes.pinned.get("vllm")
        if request.lock is not None:
            return self._added_to(self._checked(self.builder.file(request.lock)))
        if request.vllm is not None:
            return self._added_to(self._release(request.vllm))
        if request.target not in (None, AUTO):
            locked = self.builder.target(str(request.target))
            if not choice.may_move or choice.suits(locked.lock.versions["vllm"]):
                return self._added_to(self._checked(locked))
        elif request.target is None and old and old.vllm:
            if is_special_build(old.vllm) or choice.suits(old.vllm.version):
                return self._keeping(old, old.vllm, report)
        elif request.target is None and pinned and choice.suits(pinned):
            return self._added_to(self._release(pinned))
        release, notes = choice.best(old)
        return self._added_to(self._checked(self.builder.shipped_or_release(release), *notes))

    def _added_to(self, base: SelectedStack) -> SelectedStack:
        """Add the requirements and heed the wishes. vLLM moves if it may, and if that helps."""
        if not (self.request.packages or self.request.model or any(self.request.wishes)):
            return base
        lock = base.lock.for_python(base.python.version, self.builder.machine.architecture)
        scopes = [Scope(lock.options, [pin.strict for pin in lock.pins])]
        scopes += [Scope(anchors(lock))] if self.request.lock is None else []
        added = self._choice.with_packages(base.python.version, scopes, lock.versions)
        if added.vllm and public_version(added.vllm) != public_version(lock.versions["vllm"]):
            base = self._moved(base.python, lock.versions["vllm"], added.vllm)
        return self._extended(base, added)

    def _moved(self, python: Python, first: str, version: str) -> SelectedStack:
        builder = self.builder._replace(
            pythons=self.builder.pythons._replace(asked_for=python.version)
        )
        names = ", ".join(map(without_credentials, self.request.packages))
        note = f"vLLM {version} is taken in place of {first}, for {names}"
        return self._checked(builder.shipped_or_release(version), note)

    def _extended(self, base: SelectedStack, added: AddedPackages) -> SelectedStack:
        request, python = self.request, base.python.version
        lock = base.lock.for_python(python, self.builder.machine.architecture)
        is_given, resolver = request.lock is not None, self.builder.resolver(python)
        wanted = [*added.requirements, *self._for_the_model(lock.versions)]
        wishes = Wishes() if is_given else request.wishes
        if not (wanted or any(wishes)):
            return base
        try:
            whole = extended(lock, resolver, wanted, wishes, may_move=not is_given)
        except Unsolvable as failure:
            raise explained(failure, resolver, wanted) from None
        if request.packages:
            about = f"{whole.about}, with {', '.join(map(without_credentials, request.packages))}"
            whole = replace(whole, about=about)
        return base._replace(lock=whole.noting(*added.notes), without_additions=base.lock)

    def _for_the_model(self, versions: Mapping[str, str]) -> list[str]:
        model, present = self.request.model, versions.get("transformers")
        return model.transformers_to_add(versions["vllm"], present) if model else []

    def _faultless(self, chosen: SelectedStack, old: InstalledPackages | None) -> SelectedStack:
        """Refuse a finished lock that is known not to work, whatever the indexes have answered."""
        kept = (Pin(d.name, d.version, url=d.source or "") for d in chosen.kept)
        pins, is_given = (*chosen.lock.pins, *kept), self.request.lock is not None
        faults = list(cuda_faults(pins, self.builder.machine.architecture))
        faults += version_faults(pins) if is_given else ()
        if old and chosen.is_smallest and (self.builder.installing or chosen.kept):
            # What stays as it is has been judged by its files.
            versions = {name: package.version for name, package in old.packages.items()}
            moved = {pin.name for pin in pins if versions.get(pin.name) != pin.version}
            faults = [fault for fault in faults if moved.intersection(fault.packages)]
        fatal = [fault.text for fault in faults if fault.fatal]
        if fatal and not (is_given and self.request.despite_faults):
            what = f"the pins in {self.request.lock}" if is_given else "this stack"
            steps = self._other_stacks(pins)
            steps += [Instructions("--force takes them as they are")] if is_given else []
            raise RepairError(
                f"{what} cannot work: {fatal[0]}", details=fatal[1:], next_steps=steps
            )
        # A given lock may still name faults that have been mended in it.
        notes = [note for note in chosen.lock.notes if not note.startswith(_FAULT_NOTE)]
        notes += [f"{_FAULT_NOTE}{fault.text}" for fault in faults]
        return chosen._replace(lock=replace(chosen.lock, notes=tuple(notes)))

    def _other_stacks(self, pins: Sequence[Pin]) -> list[Instructions]:
        builder, versions = self.builder, {pin.name: pin.version for pin in pins}
        machine = builder.machine.architecture
        if default_torch_lacks_cuda(versions.get("torch"), machine):
            summary = (
                "Name a build for one CUDA, such as VERSION+cu129, or a release whose default "
                "torch has CUDA here"
            )
            suiting = (
                release
                for release in table().releases
                if not default_torch_lacks_cuda(release.pins.get("torch"), machine)
            )
            return [builder.rerun(summary, "--vllm", r.version) for r in islice(suiting, 1)]
        if self.request.vllm is not None:
            return []
        summary = "Take this vLLM with the dependencies of its day"
        return [builder.rerun(summary, "--vllm", versions["vllm"])]

    def _release(self, version: str) -> SelectedStack:
        self._choice.require_python_of(version)
        build = self.builder.known_build(version)
        if build and not self.request.force and (reasons := self._choice.blockers(build)):
            wheel, index_errors = self._other_build(build)
            if wheel is None:
                raise self._choice.refusal(build, reasons + index_errors)
            return self._checked(self.builder.variant(wheel), _replacement_note(version, reasons))
        return self._checked(self.builder.release(version))

    def _checked(self, locked: LockedStack, *notes: str) -> SelectedStack:
        """Check a stack against the machine. With `--force`, an incompatible one only warns."""
        lock, python, build = locked
        compat, machine = self._choice.compat(build), self._choice.machine_for(build)
        found = incompatibilities(build, machine) if build else []
        fatal = [incompatibility.reason for incompatibility in found if incompatibility.fatal]
        if lock.glibc and machine.glibc and machine.glibc < lock.glibc:
            fatal.append(f"its wheels need glibc {dotted(lock.glibc)}, not {dotted(machine.glibc)}")
        if fatal and not self.request.force:
            raise self._choice.refusal(build or Build(lock.versions["vllm"], {}), fatal)
        warnings = [f"It cannot run on this machine: {reason}" for reason in fatal]
        warnings += [f"Not all models will run: {i.reason}" for i in found if not i.fatal]
        return SelectedStack(lock, python, warnings=(*notes, *warnings), compat=compat)

    def _keeping(
        self, old: InstalledPackages, vllm: Distribution, report: Diagnosis
    ) -> SelectedStack:
        """Keep the installed vLLM with the smallest change, unless it cannot run here."""
        builder = self.builder
        if not parse_version(vllm.version):
            raise RepairError("the installed vLLM's version cannot be read; name one with --vllm")
        # A launch takes the first GPUs, so only those can force a change.
        build = self._installed_build(old, vllm)
        machine = self._choice.machine_for(build)
        first = dict(list(machine.gpus.items())[: launch_size(old.snapshot)])
        reasons = blockers(build, machine._replace(gpus=first)) if build else []
        incompatible = any(Tag.INCOMPATIBLE_MACHINE in finding.tags for finding in errors(report))
        if build and reasons and not self.request.force:
            return self._added_to(self._instead_of(old, build, reasons))
        python = self._python_for(old, vllm, report)
        added = self._choice.beside_installed(old, python.version)
        if added.vllm and public_version(added.vllm) != public_version(vllm.version):
            return self._extended(self._moved(python, vllm.version, added.vllm), added)
        builder.say(f"Resolving the smallest change to vLLM {vllm.version}")
        torch = old.packages.get("torch")
        new_torch = bool(incompatible and not reasons and torch and is_special_build(torch))
        resolver = builder.resolver(python.version)
        present = {name: package.version for name, package in old.packages.items()}
        wanted = [*added.requirements, *self._for_the_model(present)]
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
        compat = self._choice.compat(build)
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
        wheel, index_errors = (None, []) if as_default else self._other_build(default or build)
        if as_default or wheel:
            other = wheel.version if wheel else version
            if is_local_build(vllm) and not self.ask(f"{lead} Drop it for the published {other}?"):
                step = builder.rerun("Take the published build", "--vllm", other)
                raise self._choice.refusal(build, reasons, step)
            locked = builder.variant(wheel) if wheel else builder.release(version)
            return self._checked(locked, _replacement_note(vllm.version, reasons))
        best = self._choice.release_for(old)
        may_move = self.request.packages or self.request.model
        if best and (may_move or self.ask(f"{lead} Change to vLLM {best}, the newest that can?")):
            return self._checked(builder.shipped_or_release(best), lead.rstrip("."))
        raise self._choice.refusal(build, reasons + index_errors, old=old)

    def _other_build(self, build: Build) -> tuple[IndexedWheel | None, list[str]]:
        """Find this release's build for a CUDA that runs here, or why its index gave no answer."""
        machine = self.builder.machine
        if blockers(build, machine._replace(driver=None)):
            return None, []
        try:
            wheels = list(self.builder.vllm_index.builds(public_version(build.version)))
        except NotFound:
            return None, []
        except FetchError as error:
            return None, [f"another build of it may exist, but {error}"]
        fitting = [wheel for wheel in wheels if might_run_as(build, wheel.cuda, machine)]
        # The newest that the driver fully knows, or else the oldest.
        known = [wheel for wheel in fitting if machine.driver and wheel.cuda <= machine.driver]
        return next(iter(known[-1:] or fitting), None), []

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


def _replacement_note(version: str, reasons: list[str]) -> str:
    return f"Another build takes the place of vLLM {version}: {reasons[0]}"
