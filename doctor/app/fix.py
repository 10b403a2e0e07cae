"""Rebuild or create a venv from a pinned lock, and undo that."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import gettempdir
from typing import NamedTuple

from doctor.analysis.rehearsal import require_whole
from doctor.app.inspection import context_of
from doctor.app.options import TIMEOUT, Progress
from doctor.app.stacks import StackOptions, lock_builder
from doctor.causes.driver import no_gpu_visible
from doctor.collect.runtime.context import Context
from doctor.errors import DoctorError
from doctor.findings import Finding, Severity, Tag
from doctor.process.interrupts import raise_if_interrupted
from doctor.repair.apply import Repair, last_change, roll_back
from doctor.repair.errors import RepairError
from doctor.repair.findings import errors, roots
from doctor.repair.inspection import Inspector, own_site
from doctor.repair.installed_packages import InstalledPackages
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.plan import Plan, RepairResult, StackRequest
from doctor.repair.planning import make_plan, needs_packages
from doctor.repair.refusals import refuse_unless_ours
from doctor.repair.select_stack import StackSelector
from doctor.repair.start_failure import StartFailure, failure_finding
from doctor.repair.venvs.accounts import acting_as, owner_to_act_for
from doctor.repair.venvs.destination import locate
from doctor.repair.venvs.store import JournalEntry, Store, venv_id
from doctor.repair.venvs.users import refuse_if_in_use
from doctor.repair.verify import RehearsalFailed, Verifier, summary
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.rehearsal import Rehearsal


class FixOptions(StackOptions, frozen=True):
    """Which stack to build, and how much may be done without asking."""

    dry_run: bool = False
    yes: bool = False
    yes_if_new: bool = False
    force: bool = False
    quick: bool = False


class Dialog(NamedTuple):
    """The callbacks through which `fix` shows what it is about to do, and asks for consent."""

    progress: Progress
    show_plan: Callable[[Plan], object]
    show_rollback: Callable[[Store, JournalEntry], object]
    show_other_venv: Callable[[Path], object]
    """Told where an interrupted run left the venv that is not in use."""
    ask: Callable[[str], bool] | None = None
    """None if there is nobody to ask."""


class FixResult(NamedTuple):
    """What `fix` planned, and what came of it."""

    plan: Plan
    repair: RepairResult | None
    """None if nothing was changed."""
    errors_remain: bool


class RolledBack(NamedTuple):
    """The venv whose last change was undone."""

    venv: Path
    set_aside: Path | None
    """Where the venv that `fix` had built now lies."""


def fix(options: FixOptions, dialog: Dialog) -> FixResult:
    """Plan the smallest change that clears the findings, or the named stack, and carry it out."""
    with ExitStack() as locks:
        return _Fix(options, dialog, locks).run()


class _Fix:
    """One run of `fix`. `locks` keeps the store locked until it ends."""

    def __init__(self, options: FixOptions, dialog: Dialog, locks: ExitStack) -> None:
        self._options, self._dialog, self._locks = options, dialog, locks
        self._say, context = dialog.progress.say, context_of(options)
        self._store, self._locked, _ = _open_store(locks, options, context, dialog)
        self._place = place = locate(options.python, options.dest, context)
        self._inspector = Inspector(context, options.timeout or TIMEOUT, options.expect_gpus)
        self._request = options.request(force=options.force, installing=True)
        self._was = venv_id(place.venv)
        self._python = place.source.python if place.source else str(place.venv)
        self._inspected = self._inspector.inspect_with_overrides(self._python, self._ask)
        found = InstalledPackages(self._inspected, in_place=place.in_place)
        self._old = found if place.source and (place.in_place or found.vllm) else None

    def run(self) -> FixResult:
        plan = self._plan()
        if not (plan.does_something or self._options.quick):
            plan = self._after_a_rehearsal(plan)
        try:
            return self._carry_out(plan)
        except RehearsalFailed as failure:
            if plan.culprits or self._request.names_a_stack or not (self._old and self._old.vllm):
                raise
            self._say(f"It does not start yet: {failure}")
            return self._carry_out(self._searched(failure.rehearsal))

    @cached_property
    def _builder(self) -> LockBuilder:
        return lock_builder("fix", self._options, self._inspected.snapshot, self._dialog.progress)

    @property
    def _selector(self) -> StackSelector:
        return StackSelector(self._builder, self._request, self._ask)

    def _ask(self, question: str) -> bool:
        options, ask = self._options, self._dialog.ask
        return not (options.yes or options.dry_run) and bool(ask and ask(question))

    def _plan(self) -> Plan:
        place, inspected, old = self._place, self._inspected, self._old
        is_elsewhere = not (place.in_place or place.by_default)
        rebuilding = needs_packages(inspected, self._request, old) or is_elsewhere
        if rebuilding or inspected.variables:
            refuse_unless_ours(place, inspected, self._request, rebuilding=rebuilding)
            builder, selector = self._builder, self._selector
            plan = make_plan(place, inspected, old, builder, selector, rebuilding=rebuilding)
        else:
            venv = str(place.venv) if place.in_place else self._python
            plan = Plan(venv, True, unfixable=tuple(roots(inspected.report)))
        return plan._replace(
            not_checked=inspected.report.failures if old and not old.stranded else ()
        )

    def _after_a_rehearsal(self, plan: Plan) -> Plan:
        """No rule asks for a change, so let vLLM itself say whether it starts."""
        source, old = self._place.source, self._old
        explained = Tag.BREAKS_IMPORT | Tag.BREAKS_EXTENSION | Tag.INCOMPATIBLE_MACHINE
        if not (source and old and old.vllm) or any(
            f.tags & explained for f in errors(self._inspected.report)
        ):
            return plan
        owner = owner_to_act_for(Path(source.environment or source.python))
        try:
            with acting_as(owner, self._inspector.context, Path(gettempdir())) as context:
                rehearsal = Verifier(self._inspected.snapshot, context, self._say).rehearse()
            if not rehearsal.failure:
                require_whole(rehearsal)
                return plan._replace(rehearsed=f"{summary(rehearsal)}; no kernel was launched")
        except NotKnown as gap:
            if gap.failed:
                return plan._replace(not_checked=(*plan.not_checked, gap.reason))
            return plan._replace(
                notes=(*plan.notes, f"No start was rehearsed in full: {gap.reason}")
            )
        self._say(f"In a rehearsal, {rehearsal.failure.name} fails: {rehearsal.failure.reason}")
        if self._request.names_a_stack or not self._place.in_place:
            return plan._replace(
                unfixable=(failure_finding(self._inspected.snapshot, rehearsal), *plan.unfixable)
            )
        refuse_unless_ours(self._place, self._inspected, self._request, rebuilding=True)
        return self._searched(rehearsal)

    def _searched(self, rehearsal: Rehearsal) -> Plan:
        """Plan other versions for a venv that fails its rehearsal."""
        options, old = self._options, self._old
        assert old
        failure = StartFailure(
            rehearsal, self._place, self._inspected, old, self._builder, self._selector
        )
        if options.dry_run or not (options.yes or self._dialog.ask):
            return failure.guess()
        refuse_if_in_use(self._place.venv)
        question = "Try other versions in a venv beside it? That may download packages."
        if not (options.yes or self._ask(question)):
            raise RepairError("nothing was changed")
        self._lock()
        return failure.search(lambda plan: self._repair(plan).try_out(old)) or failure.unmended()

    def _carry_out(self, plan: Plan) -> FixResult:
        options, request, place, old = self._options, self._request, self._place, self._old
        if plan.does_something and not options.dry_run:
            refuse_if_in_use(place.venv)
        self._dialog.show_plan(plan)
        if not plan.does_something:
            return FixResult(plan, None, _has_errors(plan.unfixable, request, changed=False))
        if options.dry_run:
            return FixResult(plan, None, False)
        if plan.exists or not options.yes_if_new:
            _confirm(options, self._dialog)
        self._lock()
        repair = self._repair(plan)
        try:
            if plan.new:
                before = self._inspected.report if place.in_place and old and old.vllm else None
                result = repair.rebuild(old, before, force=options.force, quick=options.quick)
            else:
                result = repair.override_variables(own_site(self._inspected.snapshot))
        except (RepairError, OSError, KeyboardInterrupt):
            if plan.new and venv_id(Path(plan.venv)) == self._was:
                self._say(f"{plan.venv} {'is as it was' if plan.exists else 'was not created'}")
            raise
        return FixResult(plan, result, _has_errors(result.remaining, request, changed=True))

    def _repair(self, plan: Plan) -> Repair:
        return Repair(plan, self._store, self._inspector, self._builder.uv, self._say)

    def _lock(self) -> None:
        if not self._locked:
            self._locks.enter_context(self._store.locked())
            self._locked = True
            if venv_id(self._place.venv) != self._was or self._store.journal().changes:
                raise RepairError(f"{self._place.venv} has been changed since this plan was made")


def undo_fix(options: FixOptions, dialog: Dialog) -> RolledBack | None:
    """Undo the last change. Return None after a dry run, or if an interrupted run had undone it."""
    with ExitStack() as locks:
        store, _, undone = _open_store(locks, options, context_of(options), dialog)
        if undone:
            return None
        last = last_change(store)
        refuse_if_in_use(store.venv)
        dialog.show_rollback(store, last)
        if options.dry_run:
            return None
        # It deletes nothing, so naming it is consent enough where nobody can be asked.
        if dialog.ask:
            _confirm(options, dialog)
        journal = store.journal()
        try:
            return RolledBack(store.venv, roll_back(store))
        except OSError:
            if last.rebuilt and store.journal() == journal:
                dialog.progress.say(f"{store.venv} is as it was")
            raise


def _open_store(
    locks: ExitStack, options: FixOptions, context: Context, dialog: Dialog
) -> tuple[Store, bool, bool]:
    """Return the store, whether it is locked now, and whether a rollback was finished in it."""
    if sys.platform != "linux":
        raise DoctorError("fix works only on Linux and WSL")
    store = Store(locate(options.python, options.dest, context).venv)
    # Nothing is made beside the venv before the plan is agreed to.
    if options.dry_run or not store.folder.exists():
        store.refuse_if_locked()
        if store.journal().pending:
            raise RepairError("an earlier run was cut short; without --dry-run, fix settles it")
        return store, False, False
    locks.enter_context(store.locked())
    changes = store.journal().changes
    if not (move := store.recover()):
        return store, True, False
    dialog.progress.say(
        "An earlier run was cut short as it swapped the venvs; that is now finished"
    )
    if move.outgoing:
        dialog.show_other_venv(store.folder / move.outgoing)
    return store, True, len(move.then) < len(changes)


def _confirm(options: FixOptions, dialog: Dialog) -> None:
    raise_if_interrupted()
    if options.yes:
        return
    if not dialog.ask:
        raise RepairError("nothing was changed: there is no terminal to ask at, and no --yes")
    if not dialog.ask("Go ahead?"):
        raise RepairError("nothing was changed")


def _has_errors(findings: Sequence[Finding], request: StackRequest, *, changed: bool) -> bool:
    errors = [finding for finding in findings if finding.severity is Severity.ERROR]
    if request.force:
        errors = [error for error in errors if Tag.INCOMPATIBLE_MACHINE not in error.tags]
    # A stack is built for a host with no GPU on purpose, as in an image.
    if changed or request.names_a_stack:
        errors = [error for error in errors if error.id != no_gpu_visible.cause.id]
    return bool(errors)
