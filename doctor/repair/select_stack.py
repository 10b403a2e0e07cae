"""Choose the stack: the one asked for, or the least that clears the findings on this machine."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.stacks.choice import why_no_compat
from doctor.analysis.stacks.compatibility import (
    default_torch_lacks_cuda,
)
from doctor.analysis.stacks.table import table
from doctor.data.cuda import ON_PYTORCHS_INDEX
from doctor.data.targets import AUTO
from doctor.findings import Diagnosis
from doctor.remedies.instructions import Instructions
from doctor.repair.added_packages import NeedsSource
from doctor.repair.errors import RepairError
from doctor.repair.installed_packages import (
    InstalledPackages,
    is_special_build,
)
from doctor.repair.keep_installed import InstalledVllm
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.locks.lock import Pin
from doctor.repair.locks.uv import Unsolvable
from doctor.repair.plan import StackRequest
from doctor.repair.stack_steps import SelectedStack, StackSteps, replacement_note
from doctor.repair.stacks.lock_faults import cuda_faults, version_faults

_FAULT_NOTE = "Known fault: "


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
    def _steps(self) -> StackSteps:
        return StackSteps(self.builder, self.request)

    def _choose(self, old: InstalledPackages | None, report: Diagnosis) -> SelectedStack:
        request, choice, pinned = (
            self.request,
            self._steps.choice,
            self.request.wishes.pinned.get("vllm"),
        )
        if request.lock is not None:
            return self._steps.added_to(self._steps.checked(self.builder.file(request.lock)))
        if request.vllm is not None:
            return self._steps.added_to(self._release(request.vllm))
        if request.target not in (None, AUTO):
            locked = self.builder.target(str(request.target))
            if not choice.may_move or choice.suits(locked.lock.versions["vllm"]):
                return self._steps.added_to(self._steps.checked(locked))
        elif request.target is None and old and old.vllm:
            if is_special_build(old.vllm) or choice.suits(old.vllm.version):
                return InstalledVllm(*self).keep(old, old.vllm, report)
        elif request.target is None and pinned and choice.suits(pinned):
            return self._steps.added_to(self._release(pinned))
        release, notes = choice.best(old)
        return self._steps.added_to(
            self._steps.checked(self.builder.shipped_or_release(release), *notes)
        )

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
        self._steps.choice.require_python_of(version)
        build = self.builder.known_build(version)
        if build and not self.request.force and (reasons := self._steps.choice.blockers(build)):
            wheel, index_errors = self._steps.other_build(build)
            if wheel is None:
                raise self._steps.choice.refusal(build, reasons + index_errors)
            return self._steps.checked(
                self.builder.variant(wheel), replacement_note(version, reasons)
            )
        return self._steps.checked(self.builder.release(version))
