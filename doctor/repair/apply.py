"""Carry out a plan, by building a venv beside the old one and swapping them, and roll it back."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from doctor.collect.runtime.venv_variables import read_hook, read_overrides, site_folders
from doctor.findings import Diagnosis, Finding, Severity
from doctor.process.interrupts import raise_if_interrupted
from doctor.repair.errors import RepairError
from doctor.repair.findings import roots
from doctor.repair.inspection import InspectedEnv, Inspector
from doctor.repair.installed_packages import InstalledPackages
from doctor.repair.locks.uv import Uv
from doctor.repair.plan import LeftOut, NewVenv, Plan, RepairResult, VariableChange
from doctor.repair.variables import moved, moved_override
from doctor.repair.venvs.access import keep_access
from doctor.repair.venvs.accounts import acting_as, owner_to_act_for
from doctor.repair.venvs.building import Built, build
from doctor.repair.venvs.hook import hook_text, write_hook
from doctor.repair.venvs.loose_files import SAVED_LOCK
from doctor.repair.venvs.permissions import copy_permissions
from doctor.repair.venvs.store import JournalEntry, Store, venv_id
from doctor.repair.venvs.users import refuse_if_in_use
from doctor.repair.verify import Verifier, require_passing_check, unloadable_packages
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.rehearsal import Rehearsal


class Repair(NamedTuple):
    """Carries out one plan. The caller has to hold the store's lock."""

    plan: Plan
    store: Store
    inspector: Inspector
    uv: Uv
    say: Callable[[str], object]

    def override_variables(self, site: Path | None) -> RepairResult:
        """Make the venv override the plan's variables, and leave its packages alone."""
        store, variables = self.store, self.plan.variables
        if site is None:
            raise RepairError(f"{store.venv} has no site-packages")
        summary = f"overrode {', '.join(name for change in variables for name in change.values)}"
        entry = _entry(summary, store.venv, rebuilt=False, hook_before=read_hook(site))
        raise_if_interrupted()
        store.record((*store.journal().changes, entry))
        self._write_hook(site, variables, store.venv)
        return RepairResult(variables=variables, remaining=self._remaining())

    def rebuild(
        self, old: InstalledPackages | None, before: Diagnosis | None, *, force: bool, quick: bool
    ) -> RepairResult:
        """Build the new venv, verify it and swap it in. `before` is the old venv's diagnosis."""
        store, new = self.store, self.plan.new
        assert new
        self.say(f"Building the new venv in {store.building}")
        inspected, (site, left_out, not_carried) = self._build(new, old)
        self.say("Verifying it")
        # Only the new venv can show that it needs these.
        further = (c for c in inspected.variables if c.finding.severity is Severity.ERROR)
        variables = (*self.plan.variables, *(moved(c, store.building, store.venv) for c in further))
        require_passing_check(inspected, before, force=force)
        self._write_hook(site, variables, store.building)
        self._keep_permissions(new)
        owner = owner_to_act_for(store.venv)
        with acting_as(owner, self.inspector.context, store.building) as context:
            verified = Verifier(inspected.snapshot, context, self.say).verify(
                quick=quick, force=force
            )
        if failures := inspected.report.failures:
            verified += f"; the check was incomplete: {failures[0]}"
        self._write_hook(site, variables, store.venv)
        refuse_if_in_use(store.venv)
        kept = store.free_name("previous") if store.venv.exists() else None
        store.swap_in(_entry(new.lock.about, store.building, rebuilt=True, kept=kept))
        return RepairResult(
            str(store.venv / SAVED_LOCK),
            str(store.folder / kept) if kept and self.plan.exists else None,
            (*new.left_out, *left_out),
            variables,
            verified,
            self._remaining(),
            (*new.not_carried, *not_carried),
        )

    def try_out(self, old: InstalledPackages) -> Rehearsal | None:
        """Build the plan's venv beside the old one, and rehearse in it. Nothing is swapped."""
        store, new = self.store, self.plan.new
        assert new
        inspected, _ = self._build(new, old)
        self._keep_permissions(new)
        owner = owner_to_act_for(store.venv)
        with (
            acting_as(owner, self.inspector.context, store.building) as context,
            suppress(NotKnown),
        ):
            return Verifier(inspected.snapshot, context, lambda _: None).rehearse()
        return None

    def _keep_permissions(self, new: NewVenv) -> None:
        venv, built = self.store.venv, self.store.building
        if not self.plan.exists:
            # An empty folder may have been prepared for it.
            copy_permissions(venv, built)
            return
        if not new.shares_cache:
            self.say("Copying its files out of uv's cache, to give them the old venv's permissions")
        keep_access(venv, built)

    def _build(self, new: NewVenv, old: InstalledPackages | None) -> tuple[InspectedEnv, Built]:
        """Build the venv, and once more if it shows faults that the plan could not know."""

        def attempt(new: NewVenv) -> tuple[InspectedEnv, Built]:
            copied = {d.name for d in new.carried if old and old.is_copied(d, new.python)}
            built = build(new, self.store, self.uv, copied, self.say, in_place=self.plan.exists)
            self._write_hook(built.site, self.plan.variables, self.store.building)
            found = self.inspector.inspect_with_overrides(str(self.store.building), lambda _: False)
            return found, built

        inspected, built = attempt(new)
        faults = unloadable_packages(inspected.snapshot)
        incompatible = [
            LeftOut(package, faults[package.name][0])
            for package in new.carried
            if package.name in faults and not (old and package.name in old.of_vllm)
            # An editable one is its owner's to rebuild, as long as vLLM starts beside it.
            if package.origin != "editable" or faults[package.name][1]
        ]
        if incompatible:
            dropped = [out.package for out in incompatible]
            carried = tuple(package for package in new.carried if package not in dropped)
            inspected, built = attempt(new._replace(carried=carried))
        return inspected, built._replace(left_out=[*incompatible, *built.left_out])

    def _write_hook(self, site: Path, changes: Sequence[VariableChange], at: Path) -> None:
        """Write the venv's earlier overrides and these, with their paths into it moved to `at`."""
        venv = self.store.venv
        overrides = [
            *read_overrides(str(venv)),
            *(o for change in changes for o in change.overrides),
        ]
        write_hook(site, hook_text([moved_override(override, venv, at) for override in overrides]))

    def _remaining(self) -> tuple[Finding, ...]:
        return tuple(roots(self.inspector.inspect(str(self.store.venv)).report))


def last_change(store: Store) -> JournalEntry:
    """Return the change that a rollback would undo, or raise if it cannot be undone."""
    changes = store.journal().changes
    if not changes:
        raise RepairError(f"there is nothing to roll back: fix has not changed {store.venv}")
    last, present = changes[-1], venv_id(store.venv)
    kept = store.folder / last.kept if last.kept else None
    if kept and not kept.is_dir():
        raise RepairError(f"the earlier venv is no longer at {kept}")
    if present != last.venv and not (present is None and kept):
        details = [f"The one that it replaced is at {kept}"] if kept else []
        raise RepairError(f"{store.venv} is no longer the venv that fix changed", details=details)
    return last


def roll_back(store: Store) -> Path | None:
    """Undo the last change. The caller has to hold the store's lock.

    Returns where the venv that `fix` had built is now, if one was moved aside.
    """
    last = last_change(store)
    if last.rebuilt:
        return store.swap_back()
    for site in map(Path, site_folders(str(store.venv))):
        if read_hook(site) is not None:
            write_hook(site, last.hook_before)
    store.record(store.journal().changes[:-1])
    return None


def _entry(summary: str, venv: Path, **details: Any) -> JournalEntry:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return JournalEntry(now, summary, venv_id(venv) or "", **details)
