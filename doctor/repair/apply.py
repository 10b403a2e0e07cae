"""Carry out a plan, by building a venv beside the old one and swapping them, and roll it back."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from doctor.collect.runtime.venv_variables import read_hook, read_overrides, site_folders
from doctor.findings import Diagnosis, Finding, Severity
from doctor.repair.errors import RepairError
from doctor.repair.findings import roots
from doctor.repair.inspection import InspectedEnv, Inspector
from doctor.repair.installed_packages import InstalledPackages
from doctor.repair.locks.uv import Uv
from doctor.repair.plan import LeftOut, NewVenv, Plan, RepairResult, VariableChange
from doctor.repair.variables import moved, moved_override
from doctor.repair.venvs.building import build
from doctor.repair.venvs.hook import hook_text, write_hook
from doctor.repair.venvs.loose_files import SAVED_LOCK
from doctor.repair.venvs.store import JournalEntry, Store, venv_id
from doctor.repair.venvs.users import refuse_if_in_use
from doctor.repair.verify import require_passing_check, unloadable_packages, verify_imports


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
        store.record((*store.journal().changes, entry))
        self._write_hook(site, variables, store.venv)
        return RepairResult(variables=variables, remaining=self._remaining())

    def rebuild(
        self, old: InstalledPackages | None, before: Diagnosis | None, *, force: bool
    ) -> RepairResult:
        """Build the new venv, verify it and swap it in. `before` is the old venv's diagnosis."""
        store, new = self.store, self.plan.new
        assert new
        self.say(f"Building the new venv in {store.building}")
        inspected, site, left_out = self._build(new, old)
        self.say("Verifying it")
        # Only the new venv can show that it needs these.
        further = (c for c in inspected.variables if c.finding.severity is Severity.ERROR)
        variables = (*self.plan.variables, *(moved(c, store.building, store.venv) for c in further))
        require_passing_check(inspected, before, force=force)
        self._write_hook(site, variables, store.building)
        verified = verify_imports(inspected.snapshot, self.inspector.context, self.say)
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
        )

    def _build(
        self, new: NewVenv, old: InstalledPackages | None
    ) -> tuple[InspectedEnv, Path, list[LeftOut]]:
        """Build the venv, and once more if it shows faults that the plan could not know."""

        def attempt(new: NewVenv) -> tuple[InspectedEnv, Path, list[LeftOut]]:
            copied = {d.name for d in new.carried if old and old.is_copied(d, new.python)}
            site, clashing = build(new, self.store, self.uv, copied, in_place=self.plan.exists)
            self._write_hook(site, self.plan.variables, self.store.building)
            found = self.inspector.inspect_with_overrides(str(self.store.building), lambda _: False)
            return found, site, clashing

        inspected, site, clashing = attempt(new)
        faults = unloadable_packages(inspected.snapshot)
        incompatible = [
            LeftOut(package, faults[package.name][0])
            for package in new.carried
            if package.name in faults and not (old and package.name in old.of_vllm)
            # An editable one is its owner's to rebuild, as long as vLLM starts beside it.
            if package.origin != "editable" or faults[package.name][1]
        ]
        # A file that was damaged in a venv is damaged in uv's cache too: they are hard links.
        damaged = {files.package for files in inspected.snapshot.missing_files.value or ()}
        in_cache = sorted(damaged & new.lock.versions.keys() & (old.damaged if old else damaged))
        if in_cache:
            self.say(f"uv's cache has a damaged copy of {', '.join(in_cache)}; fetching it again")
            self.uv.show("clear the damaged copies", "cache", "clean", *in_cache)
        if incompatible or in_cache:
            dropped = [out.package for out in incompatible]
            carried = tuple(package for package in new.carried if package not in dropped)
            inspected, site, clashing = attempt(new._replace(carried=carried))
        return inspected, site, [*incompatible, *clashing]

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
