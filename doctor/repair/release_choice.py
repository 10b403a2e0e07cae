"""Put a request's needs to the chooser, and word its refusals as commands to try instead."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement

from doctor.analysis.callers import allowed_by_callers
from doctor.analysis.drift import joined
from doctor.analysis.packages import public_version, satisfies
from doctor.analysis.stacks.choice import (
    Needs,
    candidates,
    choose,
    compat_for,
    heeding,
    newest_compat,
    upgrade_from,
    with_libcuda_of,
)
from doctor.analysis.stacks.compatibility import blockers, needed_driver
from doctor.analysis.stacks.machine import Machine, machine_for_target
from doctor.analysis.stacks.release import Build
from doctor.analysis.stacks.table import build_of, pythons_of, table
from doctor.data.cuda_compat import CudaCompat
from doctor.data.targets import NIGHTLY, TARGETS
from doctor.remedies.instructions import Instructions
from doctor.repair.added_packages import AddedPackages, JointResolution, Scope, one_of
from doctor.repair.errors import RepairError
from doctor.repair.installed_packages import InstalledPackages, is_special_build
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.plan import StackRequest
from doctor.snapshot.cuda import dotted
from doctor.snapshot.packages import normalized


class ReleaseChoice(NamedTuple):
    """Which releases of vLLM one request may end in."""

    builder: LockBuilder
    request: StackRequest

    @property
    def may_move(self) -> bool:
        """A target names a class of machine, and so leaves the release open."""
        request = self.request
        return request.vllm is None and request.lock is None and request.target != NIGHTLY

    def suits(self, version: str) -> bool:
        """Whether a release does for the model, and for a range that `--with` gives for vLLM."""
        model = self.request.model
        too_old = (
            model and model.releases and self._is_listed(version) and model.objection_to(version)
        )
        return not too_old and satisfies(version, self._needs.specifier) is not False

    def release_for(self, old: InstalledPackages | None) -> str | None:
        """Return the best release, if any runs. `old` has the user's other packages."""
        wanted = {normalized(requirement.name) for requirement in self._wanted}
        callers = allowed_by_callers(old.snapshot) if old else {}
        allowed = (releases for name, releases in callers.items() if name not in wanted)
        with_compat = self.request.cuda_compat
        needs = heeding(allowed, self._machine, self._needs, with_compat=with_compat)
        release = choose(self._machine, needs, with_compat=with_compat)
        return release.version if release else None

    def best(self, old: InstalledPackages | None) -> tuple[str, list[str]]:
        """Return the best release and notes on what keeps it from being newer, or raise."""
        builder, machine = self.builder, self._machine
        if not (machine.gpus and machine.driver):
            builder.require_x86_64("the targets are")
            steps = []
            for name, target in TARGETS.items():
                driver, gpus = dotted(target.driver_cuda), f"{target.oldest} to {target.newest}"
                steps.append(builder.rerun(f"For a CUDA {driver} driver, {gpus}", "--target", name))
            raise RepairError("no GPU is visible, so name a target with --target", next_steps=steps)
        upgrade = upgrade_from(machine, self._needs)
        ways = self._ways_to_run(build_of(upgrade.release)) if upgrade else []
        if (release := self.release_for(old)) is None:
            where = self._class or "this driver and these GPUs"
            raise RepairError(f"no release {self._described()}runs on {where}", next_steps=ways)
        notes = []
        if (free := self.release_for(None)) != release:
            notes.append(f"vLLM {free} runs here too, but an installed package does not allow it")
        if upgrade and upgrade.driver and upgrade.release.version != free and not self._class:
            notes.append(f"vLLM {upgrade.release.version} needs driver {upgrade.driver}")
        if upgrade and upgrade.forward and not (self.request.cuda_compat or self._class):
            notes.append(f"With --cuda-compat, vLLM {upgrade.forward.version} runs on this driver")
        return release, notes

    def with_packages(
        self, python: str, scopes: Sequence[Scope], settled: Collection[str]
    ) -> AddedPackages:
        """Resolve `--with` in the first of `scopes` that does, or else beside another release."""
        if not self.request.packages:
            return AddedPackages(None, (), ())
        self.builder.say(f"Resolving {', '.join(r.name for r in self._wanted)} beside vLLM")
        needs, with_compat = self._needs._replace(python=python), self.request.cuda_compat
        allowed = [r.version for r in candidates(self._machine, needs, with_compat=with_compat)]
        if self.may_move and allowed:
            scopes = [*scopes, Scope([one_of(allowed, [r.version for r in table().releases])])]
        joint = JointResolution(self.builder.resolver(python), self._wanted, self._why_not)
        return joint.choose(
            scopes, {"vllm", *settled, *(d.name for d in self.request.wishes.foreign)}
        )

    def beside_installed(self, old: InstalledPackages, python: str) -> AddedPackages:
        """The installed vLLM stays, unless another release gives newer versions of the packages."""
        assert old.vllm
        if is_special_build(old.vllm):
            # No index knows its requirements, so the smallest change is left to find the versions.
            return AddedPackages(None, self.request.packages, ())
        wanted = {normalized(r.name): r for r in self._wanted}
        met = (n for n, r in wanted.items() if n in old.packages and not r.extras)
        settled = {n for n in met if satisfies(old.packages[n].version, wanted[n].specifier)}
        scopes = [Scope([f"vllm=={old.vllm.version}"])]
        return self.with_packages(python, scopes, settled | old.of_vllm)

    def require_python_of(self, version: str) -> None:
        """Raise if a release does not support the Python that a project or an environment has."""
        python, supported = self.builder.pythons.asked_for, pythons_of(version)
        if python and python not in supported and not self.request.python:
            step = self.builder.rerun(f"Take the newest for Python {python}", "--target", "auto")
            raise RepairError(
                f"vLLM {version} is for Python {', '.join(supported)}, and the environment has to "
                f"keep {python}",
                next_steps=[step],
            )

    def compat(self, build: Build | None) -> CudaCompat | None:
        """Return the forward-compatibility package for a build, if one is asked for and helps."""
        machine = self.builder.machine
        if not self.request.cuda_compat:
            return None
        return compat_for(build, machine) if build else newest_compat(machine)

    def machine_for(self, build: Build | None) -> Machine:
        package, machine = self.compat(build), self.builder.machine
        return with_libcuda_of(package, machine) if package else machine

    def blockers(self, build: Build) -> list[str]:
        return blockers(build, self.machine_for(build))

    def refusal(
        self,
        build: Build,
        reasons: list[str],
        *first: Instructions,
        old: InstalledPackages | None = None,
    ) -> RepairError:
        """Return the error for a build that cannot run here."""
        builder, steps, name = self.builder, list(first), f"vLLM {build.version}"
        here = self._replace(request=self.request._replace(target=None))
        if (best := here.release_for(old)) and best != build.version:
            steps.append(builder.rerun("Take the newest release that runs here", "--vllm", best))
        steps += self._ways_to_run(build) if build.wheels and self.blockers(build) else []
        if builder.installing:
            steps.append(Instructions("For another machine, --force builds it all the same"))
        else:
            flags = ("--vllm", public_version(build.version))
            steps.append(builder.rerun("For another machine, name the release", *flags))
        if self.request.target in (*TARGETS, NIGHTLY):
            name = f"target {self.request.target}, with {name},"
        return RepairError(
            f"{name} cannot run here: {reasons[0]}", details=reasons[1:], next_steps=steps
        )

    @property
    def _wanted(self) -> list[Requirement]:
        return list(map(Requirement, self.request.packages))

    @property
    def _needs(self) -> Needs:
        ranges = (str(r.specifier) for r in self._wanted if normalized(r.name) == "vllm")
        model = self.request.model
        return Needs(
            joined(*ranges), (model and model.releases) or None, self.builder.pythons.asked_for
        )

    @property
    def _class(self) -> str | None:
        target = self.request.target
        return f"all machines of target {target}" if target in TARGETS else None

    @property
    def _machine(self) -> Machine:
        target = TARGETS.get(self.request.target or "")
        return machine_for_target(target) if target else self.builder.machine

    def _described(self) -> str:
        needs, model = self._needs, self.request.model
        parts = [f"of vllm{needs.specifier} "] if needs.specifier else []
        parts += [f"with {model.architecture} "] if model and model.releases else []
        return "".join([*parts, f"for Python {needs.python} " if needs.python else ""])

    def _is_listed(self, version: str) -> bool:
        return any(release.version == public_version(version) for release in table().releases)

    def _ways_to_run(self, build: Build) -> list[Instructions]:
        if self._class and not blockers(build, self.builder.machine):
            return [self.builder.rerun("Take the newest that runs here", "--target", "auto")]
        machine, steps = self.builder.machine, []
        if compat_for(build, machine) and not self.request.cuda_compat:
            summary = f"For vLLM {build.version}, add NVIDIA's forward-compatibility libcuda"
            steps.append(self.builder.rerun(summary, *self.request.flags, "--cuda-compat"))
        if driver := needed_driver(build, machine):
            summary = f"For vLLM {build.version}, update the NVIDIA driver to {driver} or newer"
            steps.append(Instructions(summary))
        return steps

    def _why_not(self, version: str) -> str | None:
        build, model = self.builder.known_build(version), self.request.model
        if not self.may_move:
            return f"and {' '.join(self.request.flags[:2])} holds the stack as it is"
        if build is None:
            return "which vllm-doctor does not know; --vllm names it"
        machine = self._machine if self._class else self.machine_for(build)
        if reasons := blockers(build, machine):
            way = " (--cuda-compat would serve)" if compat_for(build, self.builder.machine) else ""
            return f"which cannot run on {self._class or 'this machine'}: {reasons[0]}{way}"
        if model and model.releases and model.objection_to(version):
            return f"which cannot load {model.architecture}"
        return None if self.suits(version) else f"and not with vllm{self._needs.specifier}"
