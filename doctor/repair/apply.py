"""Carry a plan out: build beside, verify, swap. And undo that."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from doctor.collect.runtime.venv_variables import read_hook, read_mends, site_folders
from doctor.findings import Diagnosis, Severity
from doctor.repair.errors import RepairError
from doctor.repair.findings import roots
from doctor.repair.inspection import InspectedEnv, Inspector
from doctor.repair.installed_packages import InstalledPackages
from doctor.repair.locks.uv import Uv
from doctor.repair.plan import LeftOut, NewVenv, Plan, RepairResult, VariableChange
from doctor.repair.variables import moved, moved_mend
from doctor.repair.venvs.building import build
from doctor.repair.venvs.hook import hook_text, write_hook
from doctor.repair.venvs.loose_files import SAVED_LOCK
from doctor.repair.venvs.store import Change, Store, identity
from doctor.repair.venvs.users import refuse_if_in_use
from doctor.repair.verify import import_for_real, refuse_if_unsound, unloadable


class Repair:
    """The caller holds the store."""

    def __init__(
        self, plan: Plan, store: Store, inspector: Inspector, uv: Uv, say: Callable[[str], object]
    ) -> None:
        self._plan = plan
        self._store = store
        self._examiner = inspector
        self._uv = uv
        self._say = say

    def mend_variables(self, site: Path | None) -> RepairResult:
        if site is None:
            raise RepairError(f"{self._store.venv} has no site-packages")
        store, variables = self._store, self._plan.variables
        names = ", ".join(name for change in variables for name in change.values)
        change = Change(
            _now(), f"mended {names}", identity(store.venv) or "", False, None, read_hook(site)
        )
        store.record((*store.journal().changes, change))
        write_hook(site, self._hook(variables))
        return self._with_what_remains(RepairResult(variables=variables))

    def rebuild(
        self, old: InstalledPackages | None, before: Diagnosis | None, *, force: bool
    ) -> RepairResult:
        plan, store = self._plan, self._store
        assert plan.new
        self._say(f"Building the new venv in {store.building}")
        inspected, site, left_out = self._built(plan.new, old)
        self._say("Verifying it")
        late = [
            moved(change, store.building, store.venv)
            for change in inspected.variables
            if change.finding.severity is Severity.ERROR
        ]
        refuse_if_unsound(inspected, before, force=force)
        write_hook(site, self._hook([*plan.variables, *late], at=store.building))
        verified = import_for_real(inspected.snapshot, self._examiner.context, self._say)
        write_hook(site, self._hook([*plan.variables, *late]))
        refuse_if_in_use(store.venv)
        kept = store.free_name("previous") if store.venv.exists() else None
        summary = plan.new.lock.about
        store.swap_in(Change(_now(), summary, identity(store.building) or "", True, kept))
        return self._with_what_remains(
            RepairResult(
                str(store.venv / SAVED_LOCK),
                str(store.folder / kept) if kept and plan.exists else None,
                (*plan.new.left_out, *left_out),
                (*plan.variables, *late),
                verified,
            )
        )

    def _built(
        self, new: NewVenv, old: InstalledPackages | None
    ) -> tuple[InspectedEnv, Path, list[LeftOut]]:
        """Built once more if it shows what the plan could not know."""
        inspected, site, clashing = self._attempt(new, old)
        faults = unloadable(inspected.snapshot)
        stack = old.of_vllm if old else frozenset()
        unfit = [
            LeftOut(package, faults[package.name][0])
            for package in new.carried
            if package.name in faults and package.name not in stack
            # An editable one is its owner's to rebuild, as long as vLLM starts beside it.
            if package.origin != "editable" or faults[package.name][1]
        ]
        # A file that was damaged in a venv is damaged in uv's cache too: they are hard links.
        damaged = {files.package for files in inspected.snapshot.missing_files.value or ()}
        spoilt = sorted(damaged & new.lock.versions.keys() & (old.damaged if old else damaged))
        if not (unfit or spoilt):
            return inspected, site, clashing
        if spoilt:
            self._say(f"uv's cache has a damaged copy of {', '.join(spoilt)}; fetching it again")
            self._uv.show("clear the damaged copies", "cache", "clean", *spoilt)
        dropped = [out.package for out in unfit]
        new = new._replace(carried=tuple(d for d in new.carried if d not in dropped))
        inspected, site, clashing = self._attempt(new, old)
        return inspected, site, [*unfit, *clashing]

    def _attempt(
        self, new: NewVenv, old: InstalledPackages | None
    ) -> tuple[InspectedEnv, Path, list[LeftOut]]:
        copied = {d.name for d in new.carried if old and old.is_copied(d, new.python)}
        site, clashing = build(new, self._store, self._uv, copied, in_place=self._plan.exists)
        write_hook(site, self._hook(self._plan.variables, at=self._store.building))
        building = str(self._store.building)
        return self._examiner.with_variables_mended(building, lambda _: False), site, clashing

    def _hook(self, changes: Sequence[VariableChange], at: Path | None = None) -> str | None:
        venv = self._store.venv
        mends = [*read_mends(str(venv)), *(mend for change in changes for mend in change.mends)]
        return hook_text([moved_mend(mend, venv, at or venv) for mend in mends])

    def _with_what_remains(self, result: RepairResult) -> RepairResult:
        inspected = self._examiner.examine(str(self._store.venv))
        return result._replace(remaining=tuple(roots(inspected.report)))


def last_change(store: Store) -> Change:
    """The one that a rollback would undo."""
    changes = store.journal().changes
    if not changes:
        raise RepairError(f"there is nothing to roll back: fix has not changed {store.venv}")
    last, present = changes[-1], identity(store.venv)
    if last.kept and not (store.folder / last.kept).is_dir():
        raise RepairError(f"the earlier venv is no longer at {store.folder / last.kept}")
    if present != last.venv and not (present is None and last.kept):
        lies = [f"The one that it replaced is at {store.folder / last.kept}"] if last.kept else []
        raise RepairError(f"{store.venv} is no longer the venv that fix changed", details=lies)
    return last


def roll_back(store: Store) -> Path | None:
    """Returns where the venv that `fix` had built now lies. The caller holds the store."""
    last = last_change(store)
    if last.rebuilt:
        return store.swap_back()
    for site in map(Path, site_folders(str(store.venv))):
        if read_hook(site) is not None:
            write_hook(site, last.hook_before)
    store.record(store.journal().changes[:-1])
    return None


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
