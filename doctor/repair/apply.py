"""Carry out a plan. A venv is built beside the old one and swapped; others are changed in place."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Any, NamedTuple

from msgspec.structs import replace

from doctor.collect.runtime.context import Context
from doctor.collect.runtime.venv_variables import MODULE, read_hook, read_overrides
from doctor.findings import Diagnosis, Finding, Severity
from doctor.process.interrupts import raise_if_interrupted
from doctor.repair.cuda.supply import folders_of, overrides_for, supply, try_cu_init
from doctor.repair.findings import roots
from doctor.repair.inspection import InspectedEnv, Inspector
from doctor.repair.installed_packages import InstalledPackages
from doctor.repair.locks.uv import Uv
from doctor.repair.plan import LeftOut, NewVenv, Plan, RepairResult, VariableChange
from doctor.repair.planning_in_place import site_to_install_into
from doctor.repair.rollback import undo_unverified
from doctor.repair.variables import moved, moved_override
from doctor.repair.venvs.access import keep_access
from doctor.repair.venvs.accounts import acting_as, owner_to_act_for
from doctor.repair.venvs.building import Built, build
from doctor.repair.venvs.edited_files import kept_contents, require_as_planned
from doctor.repair.venvs.files import remove_tree
from doctor.repair.venvs.hook import hook_text, write_hook
from doctor.repair.venvs.journal import EditedFile, JournalEntry
from doctor.repair.venvs.loose_files import SAVED_LOCK
from doctor.repair.venvs.moves import Paths
from doctor.repair.venvs.permissions import copy_permissions
from doctor.repair.venvs.staging import stage
from doctor.repair.venvs.store import Store, venv_id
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

    def carry_out(
        self, old: InstalledPackages | None, before: Diagnosis | None, *, force: bool, quick: bool
    ) -> RepairResult:
        """Apply the plan and verify it, or leave all as it was. `before` is the old diagnosis."""
        require_as_planned(self.plan.edits)
        if self.plan.new:
            return self._rebuild(old, before, force=force, quick=quick)
        if self.plan.in_place:
            return self._change_in_place(before, force=force, quick=quick)
        assert old
        return self._leave_the_packages(site_to_install_into(old))

    def try_out(self, old: InstalledPackages) -> Rehearsal | None:
        """Install the plan's packages and rehearse with them. The environment ends as it was."""
        if self.plan.in_place:
            with self._moved_in(keeping=False):
                return self._rehearse(self.inspector.inspect(self._python))
        assert self.plan.new
        inspected, _ = self._build(self.plan.new, old)
        self._keep_permissions(self.plan.new)
        return self._rehearse(inspected)

    @property
    def _python(self) -> str:
        """The interpreter or the folder by which the environment is examined."""
        return self.plan.subject[1]

    def _leave_the_packages(self, site: Path) -> RepairResult:
        """Only override the plan's variables, and edit its files."""
        store, variables = self.store, self.plan.variables
        names = ", ".join(name for change in variables for name in change.values)
        paths = ", ".join(Path(edit.path).name for edit in self.plan.edits)
        summary = "; ".join(
            filter(None, [names and f"overrode {names}", paths and f"edited {paths}"])
        )
        earlier, files = store.journal().changes, self._kept_files()
        entry = _entry(summary, store.venv, rebuilt=False, hook_before=read_hook(site), files=files)
        raise_if_interrupted()
        if files:
            store.edit_files((*earlier, entry), files)
        else:
            store.record((*earlier, entry))
        if variables:
            self._write_hook(site, variables, store.venv)
        return RepairResult(variables=variables, remaining=self._remaining())

    def _rebuild(
        self, old: InstalledPackages | None, before: Diagnosis | None, *, force: bool, quick: bool
    ) -> RepairResult:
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
        verified = self._verify(inspected, force=force, quick=quick)
        self._write_hook(site, variables, store.venv)
        refuse_if_in_use(store.venv)
        kept, files = (
            store.free_name("previous") if store.venv.exists() else None,
            self._kept_files(),
        )
        store.swap_in(_entry(new.lock.about, store.building, rebuilt=True, kept=kept, files=files))
        return RepairResult(
            str(store.venv / SAVED_LOCK),
            str(store.folder / kept) if kept and self.plan.exists else None,
            (*new.left_out, *left_out),
            variables,
            verified,
            self._remaining(),
            (*new.not_carried, *not_carried),
        )

    def _change_in_place(
        self, before: Diagnosis | None, *, force: bool, quick: bool
    ) -> RepairResult:
        store = self.store
        with self._moved_in(keeping=True):
            self.say("Verifying it")
            inspected = self.inspector.inspect(self._python)
            require_passing_check(inspected, before, force=force)
            verified = self._verify(inspected, force=force, quick=quick)
            *earlier, entry = store.journal().changes
            entry = replace(entry, verified=True, files=self._kept_files())
            store.edit_files((*earlier, entry), entry.files)
        return RepairResult(
            kept=str(store.folder / str(entry.kept)),
            variables=self.plan.variables,
            verified=verified,
            remaining=tuple(roots(inspected.report)),
        )

    @contextmanager
    def _moved_in(self, *, keeping: bool) -> Iterator[None]:
        """The plan's files are in the environment, and leave again unless they get verified."""
        store, plan, change = self.store, self.plan, self.plan.in_place
        assert change
        site, has_hook = Path(change.site), bool(plan.variables or any(plan.cuda))
        hook = [site / f"{MODULE}.{suffix}" for suffix in ("py", "pth")] if has_hook else []
        trees = folders_of(plan.cuda, site.parents[2])
        later = Paths(list(map(str, hook)), trees=list(map(str, trees)))
        text = self._hook_text(plan.variables, store.venv) if has_hook else None
        stage(change, store, self.uv, self.say, later)
        if keeping:
            self.say(f"Moving the files into {site}")
        details = {"kept": store.free_name("previous"), "in_place": True, "verified": False}
        try:
            store.swap_in(_entry(change.incoming.about, store.venv, rebuilt=False, **details))
            supply(plan.cuda, site, self.uv.sources, self.say)
            if has_hook:
                write_hook(site, text)
            yield
        finally:
            if undone := undo_unverified(store):
                remove_tree(undone)

    def _verify(self, inspected: InspectedEnv, *, force: bool, quick: bool) -> str:
        with self._as_its_owner() as context:
            verifier = Verifier(inspected.snapshot, context, self.say)
            parts = [verifier.verify(quick=quick, force=force)]
            if self.plan.cuda.compat and not force:
                parts.append(
                    try_cu_init(inspected.snapshot.interpreter.require().executable, context)
                )
        parts += ["nvcc compiled a small kernel"] if self.plan.cuda.nvcc else []
        parts += [f"the check was incomplete: {why}" for why in inspected.report.failures[:1]]
        return "; ".join(parts)

    def _rehearse(self, inspected: InspectedEnv) -> Rehearsal | None:
        with self._as_its_owner() as context, suppress(NotKnown):
            return Verifier(inspected.snapshot, context, lambda _: None).rehearse()
        return None

    def _as_its_owner(self) -> AbstractContextManager[Context]:
        store, context = self.store, self.inspector.context
        if self.plan.in_place:
            # Bytecode for the packages that stay would be a change that no rollback undoes.
            context = context._replace(env={**context.env, "PYTHONDONTWRITEBYTECODE": "1"})
        folder = Path(gettempdir()) if self.plan.in_place else store.building
        return acting_as(owner_to_act_for(store.venv), context, folder)

    def _kept_files(self) -> tuple[EditedFile, ...]:
        require_as_planned(self.plan.edits)
        return kept_contents(self.plan.edits, self.store.contents)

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
            supply(self.plan.cuda, built.site, self.uv.sources, self.say)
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
        write_hook(site, self._hook_text(changes, at))

    def _hook_text(self, changes: Sequence[VariableChange], at: Path) -> str | None:
        """The venv's earlier overrides and these, with their paths into it moved to `at`."""
        venv = self.store.venv
        added = list(overrides_for(self.plan.cuda, venv))
        replaced = {override["for"] for override in added}
        overrides = [
            *(o for o in read_overrides(str(venv)) if o.get("for") not in replaced),
            *(o for change in changes for o in change.overrides),
            *added,
        ]
        return hook_text([moved_override(override, venv, at) for override in overrides])

    def _remaining(self) -> tuple[Finding, ...]:
        return tuple(roots(self.inspector.inspect(self._python).report))


def _entry(summary: str, venv: Path, **details: Any) -> JournalEntry:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return JournalEntry(now, summary, venv_id(venv) or "", **details)
