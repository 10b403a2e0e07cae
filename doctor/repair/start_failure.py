"""Plan the repair of a venv that passes the check and fails its rehearsal."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from doctor.causes.packages import broken_install, dependency_drift
from doctor.engine.diagnose import diagnose
from doctor.findings import Finding
from doctor.remedies.actions import Remedy, Require
from doctor.repair.culprits import blamed, fewest_moves
from doctor.repair.inspection import InspectedEnv
from doctor.repair.installed_packages import InstalledPackages, is_special_build
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.locks.uv import Unsolvable
from doctor.repair.plan import Plan
from doctor.repair.planning import make_plan
from doctor.repair.select_stack import StackSelector
from doctor.repair.venvs.destination import Destination
from doctor.snapshot.fact import known
from doctor.snapshot.model import Snapshot
from doctor.snapshot.rehearsal import Rehearsal
from doctor.snapshot.trials import Trial


class StartFailure(NamedTuple):
    """A failed stage, and what it takes to plan other versions for the venv that it failed in."""

    rehearsal: Rehearsal
    place: Destination
    inspected: InspectedEnv
    old: InstalledPackages
    builder: LockBuilder
    selector: StackSelector

    @property
    def stage(self) -> Trial:
        assert self.rehearsal.failure
        return self.rehearsal.failure

    def guess(self) -> Plan:
        """Return the plan that `search` would try first among those that move a package."""
        movable = self._movable()
        suspects = [name for name in self._blamed() if name in movable][:1]
        plan = self._plan({name: movable[name] for name in suspects}, "may mend it")
        note = "This is a first guess. Once allowed to, fix tries it, and others, beside the venv"
        return plan._replace(notes=(*plan.notes, note))

    def search(self, try_out: Callable[[Plan], Rehearsal | None]) -> Plan | None:
        """Return the least plan whose venv starts. `try_out` builds one, and rehearses in it."""
        tried: dict[frozenset[tuple[str, str]], bool] = {}

        def starts(moves: Mapping[str, str]) -> bool:
            try:
                plan = self._plan(moves, "")
            except Unsolvable:
                return False
            versions = frozenset(plan.stack.items() if plan.changes_packages else ())
            if versions not in tried:
                self.builder.say(
                    f"Trying {_listed(moves) or 'the same versions, installed afresh'}"
                )
                new = try_out(plan) if plan.changes_packages else None
                tried[versions] = bool(new and not new.failure and new.passed(self.stage.subject))
            return tried[versions]

        # Or else a package would get the blame for a file that was damaged.
        if starts({}):
            return self._plan({}, "mends it")
        movable = self._movable()

        def starts_with(names: Collection[str]) -> bool:
            return starts({name: movable[name] for name in names})

        names = fewest_moves(sorted(movable), self._blamed(), starts_with)
        if names is None:
            return None
        plan = self._plan({name: movable[name] for name in names}, "mends it")
        culprits = ", ".join(f"{name} {self.old.packages[name].version}" for name in names)
        return plan._replace(culprits=culprits)

    def unmended(self) -> Plan:
        """Return the plan that only reports the failure."""
        notes = ["It fails even with every package at its version in this release's own lock"]
        if others := [name for name in self._blamed() if name not in self.old.of_vllm | {"vllm"}]:
            notes.append(f"The error involves {', '.join(others)}, which vLLM does not require")
        return Plan(
            str(self.place.venv),
            True,
            unfixable=(failure_finding(self.inspected.snapshot, self.rehearsal),),
            notes=tuple(notes),
        )

    def _blamed(self) -> list[str]:
        return blamed(self.stage, self.old.packages.values())

    def _movable(self) -> dict[str, str]:
        """The versions in the release's own lock, where the installed ones differ."""
        assert self.old.vllm
        lock = self.builder.shipped_or_release(self.old.vllm.version).lock
        if self.old.python:
            lock = lock.for_python(self.old.python, self.builder.machine.architecture)
        return {
            name: version
            for name, version in lock.versions.items()
            if (package := self.old.packages.get(name)) and package.version != version
            if self.old.is_own(package) and not is_special_build(package)
            # They go with torch's build, which the lock may not share.
            if not name.startswith(("nvidia-cu", "nvidia-nccl", "nvidia-nv"))
        }

    def _plan(self, moves: Mapping[str, str], effect: str) -> Plan:
        """The usual planning, for a finding that asks for these versions."""
        goal = Require({name: f"=={version}" for name, version in moves.items()})
        change = f"moving to {_listed(moves)}" if moves else "installing it afresh"
        title = f"{self.stage.name} fails ({self.stage.reason}); {change} {effect}"
        finding = replace(
            failure_finding(self.inspected.snapshot, self.rehearsal),
            title=title,
            remedy=Remedy("", [goal]),
        )
        finding = (
            dependency_drift.cause.label(finding) if moves else broken_install.cause.label(finding)
        )
        report = self.inspected.report
        inspected = self.inspected._replace(
            report=replace(report, findings=(finding, *report.findings))
        )
        old = InstalledPackages(inspected, in_place=self.place.is_examined)
        quiet = self.builder._replace(say=lambda _: None)
        selector = self.selector._replace(builder=quiet)
        return make_plan(self.place, inspected, old, quiet, selector, rebuilding=True)


def failure_finding(snapshot: Snapshot, rehearsal: Rehearsal) -> Finding:
    """Return what `check --deep` would say of a rehearsal that failed."""
    assert rehearsal.failure
    deep = replace(snapshot, deep=True, trials=known(()), rehearsal=known(rehearsal))
    found = (f for f in diagnose(deep).findings if f.subject.startswith(rehearsal.failure.name))
    return replace(next(found), caused_by=None, trial=rehearsal.failure)


def _listed(moves: Mapping[str, str]) -> str:
    pins = [f"{name} {version}" for name, version in moves.items()]
    return ", ".join(pins) if len(pins) <= 4 else f"{len(pins)} packages at the lock's versions"
