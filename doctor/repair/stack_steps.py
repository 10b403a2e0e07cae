"""Take a locked release on to a selected stack: hold it against the machine, and add to it."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.packages import public_version
from doctor.analysis.stacks.compatibility import (
    blockers,
    incompatibilities,
    might_run_as,
)
from doctor.analysis.stacks.release import Build
from doctor.data.cuda_compat import CudaCompat
from doctor.repair.added_packages import AddedPackages, Scope, explained
from doctor.repair.errors import FetchError, NotFound
from doctor.repair.lock_builder import LockBuilder, LockedStack
from doctor.repair.locks.extending import anchors, extended
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.uv import Unsolvable
from doctor.repair.locks.wishes import Wishes
from doctor.repair.plan import StackRequest
from doctor.repair.release_choice import ReleaseChoice
from doctor.repair.stacks.pythons import Python
from doctor.repair.stacks.vllm_index import IndexedWheel
from doctor.snapshot.cuda import dotted
from doctor.snapshot.packages import Distribution
from doctor.snapshot.secrets import without_credentials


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


class StackSteps(NamedTuple):
    """The steps that are the same however the release was arrived at."""

    builder: LockBuilder
    request: StackRequest

    @property
    def choice(self) -> ReleaseChoice:
        return ReleaseChoice(self.builder, self.request)

    def checked(self, locked: LockedStack, *notes: str) -> SelectedStack:
        """Check a stack against the machine. With `--force`, an incompatible one only warns."""
        lock, python, build = locked
        compat, machine = self.choice.compat(build), self.choice.machine_for(build)
        found = incompatibilities(build, machine) if build else []
        fatal = [incompatibility.reason for incompatibility in found if incompatibility.fatal]
        if lock.glibc and machine.glibc and machine.glibc < lock.glibc:
            fatal.append(f"its wheels need glibc {dotted(lock.glibc)}, not {dotted(machine.glibc)}")
        if fatal and not self.request.force:
            raise self.choice.refusal(build or Build(lock.versions["vllm"], {}), fatal)
        warnings = [f"It cannot run on this machine: {reason}" for reason in fatal]
        warnings += [f"Not all models will run: {i.reason}" for i in found if not i.fatal]
        return SelectedStack(lock, python, warnings=(*notes, *warnings), compat=compat)

    def added_to(self, base: SelectedStack) -> SelectedStack:
        """Add the requirements and heed the wishes. vLLM moves if it may, and if that helps."""
        if not (self.request.packages or self.request.model or any(self.request.wishes)):
            return base
        lock = base.lock.for_python(base.python.version, self.builder.machine.architecture)
        scopes = [Scope(lock.options, [pin.strict for pin in lock.pins])]
        scopes += [Scope(anchors(lock))] if self.request.lock is None else []
        added = self.choice.with_packages(base.python.version, scopes, lock.versions)
        if added.vllm and public_version(added.vllm) != public_version(lock.versions["vllm"]):
            base = self.moved(base.python, lock.versions["vllm"], added.vllm)
        return self.with_additions(base, added)

    def moved(self, python: Python, first: str, version: str) -> SelectedStack:
        builder = self.builder._replace(
            pythons=self.builder.pythons._replace(asked_for=python.version)
        )
        names = ", ".join(map(without_credentials, self.request.packages))
        note = f"vLLM {version} is taken in place of {first}, for {names}"
        return self.checked(builder.shipped_or_release(version), note)

    def with_additions(self, base: SelectedStack, added: AddedPackages) -> SelectedStack:
        request, python = self.request, base.python.version
        lock = base.lock.for_python(python, self.builder.machine.architecture)
        is_given, resolver = request.lock is not None, self.builder.resolver(python)
        wanted = [*added.requirements, *self.for_the_model(lock.versions)]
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

    def for_the_model(self, versions: Mapping[str, str]) -> list[str]:
        model, present = self.request.model, versions.get("transformers")
        return model.transformers_to_add(versions["vllm"], present) if model else []

    def other_build(self, build: Build) -> tuple[IndexedWheel | None, list[str]]:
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


def replacement_note(version: str, reasons: list[str]) -> str:
    return f"Another build takes the place of vLLM {version}: {reasons[0]}"
