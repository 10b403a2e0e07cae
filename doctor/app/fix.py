"""Mend an environment, and the files that it is installed from, by a pinned lock."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import gettempdir
from typing import NamedTuple

from doctor.analysis.rehearsal import require_whole
from doctor.app.fix_home import Homes
from doctor.app.fix_session import Dialog, FixOptions, confirm, open_store, refuse_if_running
from doctor.app.inspection import context_of
from doctor.app.options import TIMEOUT
from doctor.app.stacks import lock_builder, model_needs
from doctor.causes.driver import no_gpu_visible
from doctor.data.cuda import RECOMMENDED_PYTHON
from doctor.findings import Finding, Severity, Tag
from doctor.remedies.instructions import Instructions
from doctor.repair.apply import Repair
from doctor.repair.errors import RepairError
from doctor.repair.findings import errors, roots
from doctor.repair.homes.change import with_home
from doctor.repair.homes.home import Home
from doctor.repair.inspection import Inspector
from doctor.repair.installed_packages import InstalledPackages
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.locks.lock import linux_markers
from doctor.repair.locks.missing_wheels import require_wheels
from doctor.repair.locks.wishes import Wishes
from doctor.repair.plan import Plan, RepairResult, StackRequest
from doctor.repair.planning import make_plan, needs_packages
from doctor.repair.planning_in_place import foreign_packages, site_to_install_into
from doctor.repair.refusals import refuse_unless_ours
from doctor.repair.select_stack import StackSelector
from doctor.repair.start_failure import StartFailure, failure_finding
from doctor.repair.venvs.accounts import acting_as, owner_to_act_for
from doctor.repair.venvs.store import venv_id
from doctor.repair.verify import RehearsalFailed, Verifier, summary
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.rehearsal import Rehearsal


class FixResult(NamedTuple):
    """What `fix` planned, and what came of it."""

    plan: Plan
    repair: RepairResult | None
    """None if nothing was changed."""
    errors_remain: bool


def fix(options: FixOptions, dialog: Dialog) -> FixResult:
    """Plan the smallest change that clears the findings, or the named stack, and carry it out."""
    with ExitStack() as locks:
        return _Fix(options, dialog, locks).run()


class _Fix:
    """One run of `fix`. `locks` keeps the store locked until it ends."""

    def __init__(self, options: FixOptions, dialog: Dialog, locks: ExitStack) -> None:
        self._options, self._dialog, self._locks = options, dialog, locks
        self._say, context = dialog.progress.say, context_of(options)
        self._store, self._locked, _ = open_store(locks, options, context, dialog)
        self._place = place = options.destination(context)
        self._homes = Homes(options, place, context)
        self._inspector = Inspector(context, options.timeout or TIMEOUT, options.expect_gpus)
        request = options.request(force=options.force, installing=True)
        self._request = request._replace(
            model=model_needs(options, dialog.progress), nvcc=options.nvcc
        )
        self._was = venv_id(place.venv)
        self._python = place.source.python if place.source else str(place.venv)
        if place.file_by_file and place.source and not place.source.environment:
            # A system Python gets no hook that overrides variables.
            self._inspected = self._inspector.inspect(self._python)
        else:
            self._inspected = self._inspector.inspect_with_overrides(self._python, self._ask)
        found = InstalledPackages(self._inspected, in_place=place.is_examined)
        self._old = found if place.source and (place.is_examined or found.vllm) else None

    def run(self) -> FixResult:
        plan = self._plan()
        if not (plan.changes_packages or plan.variables or self._options.quick):
            plan = self._after_a_rehearsal(plan)
        try:
            return self._carry_out(self._with_home(plan))
        except RehearsalFailed as failure:
            if plan.culprits or self._request.names_a_stack or not (self._old and self._old.vllm):
                raise
            self._say(f"It does not start yet: {failure}")
            return self._carry_out(self._with_home(self._searched(failure.rehearsal)))

    @cached_property
    def _plain_builder(self) -> LockBuilder:
        snapshot, project = self._inspected.snapshot, self._homes.uv_project
        return lock_builder("fix", self._options, snapshot, self._dialog.progress, project)

    @cached_property
    def _home(self) -> Home | None:
        return self._homes.home(self._plain_builder) if self._homes else None

    @cached_property
    def _builder(self) -> LockBuilder:
        """With the Python held, where it cannot change."""
        builder, place, old = self._plain_builder, self._place, self._old
        present = old.python if old and place.is_examined else None
        held = present if place.file_by_file else None
        held = held or (self._home.python(present) if self._home else None)
        return builder._replace(
            pythons=builder.pythons._replace(asked_for=self._request.python or held),
            command=(*builder.command, *self._options.flags_of_the_home),
        )

    @cached_property
    def _selector(self) -> StackSelector:
        builder, old, wishes = self._builder, self._old, Wishes()
        if self._home:
            python = builder.pythons.asked_for or (old and old.python) or RECOMMENDED_PYTHON
            wishes = self._home.wishes(linux_markers(python, builder.machine.architecture))
        if self._place.file_by_file and old:
            wishes = wishes._replace(foreign=foreign_packages(old))
        return StackSelector(builder, self._request._replace(wishes=wishes), self._ask)

    @property
    def _subject(self) -> tuple[str, ...]:
        """The flags that name the environment to `fix`, once it is there."""
        source, flag = self._place.source, "--in-place"
        if source and self._place.file_by_file and source.kind != "venv":
            path, flag = source.environment or source.python, "--system"
        else:
            path = str(self._place.venv)
        return ("--python", path, flag) if self._options.in_place else ("--python", path)

    def _ask(self, question: str) -> bool:
        options, ask = self._options, self._dialog.ask
        return not (options.yes or options.dry_run) and bool(ask and ask(question))

    def _plan(self) -> Plan:
        place, inspected, old = self._place, self._inspected, self._old
        is_elsewhere = not (place.is_examined or place.by_default)
        rebuilding = needs_packages(inspected, self._request, old) or is_elsewhere
        if rebuilding or inspected.variables:
            refuse_unless_ours(place, inspected, self._request, rebuilding=rebuilding)
            if rebuilding and (question := self._homes.question) and self._ask(question):
                self._homes.accept()
            builder, selector = self._builder, self._selector
            plan = make_plan(place, inspected, old, builder, selector, rebuilding=rebuilding)
        else:
            venv = str(place.venv) if place.is_examined else self._python
            plan = Plan(venv, True, unfixable=tuple(roots(inspected.report)))
        return plan._replace(
            not_checked=inspected.report.failures if old and not old.stranded else ()
        )

    def _with_home(self, plan: Plan) -> Plan:
        """Add what makes the change last: edits to the user's files, or a command for them."""
        plan = plan._replace(
            subject=self._subject,
            added=self._request.packages,
            today=self._inspected.snapshot.taken_at,
        )
        if not self._home:
            return plan._replace(by_hand=self._homes.offer(self._subject) if plan.changes else ())
        plan = with_home(plan, self._home, self._old, self._request, self._builder)
        if plan.edits and self._place.by_default:
            refuse_unless_ours(self._place, self._inspected, self._request, rebuilding=True)
        if self._is_pixis and plan.changes_packages:
            raise RepairError(
                f"pixi installs {self._place.venv}, so fix changes nothing there",
                next_steps=plan.by_hand
                or [Instructions("In its project, run", (("pixi", "reinstall", "--all"),))],
            )
        return plan

    @property
    def _is_pixis(self) -> bool:
        return bool(self._homes.other and self._place.file_by_file and not self._options.in_place)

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
        if self._request.names_a_stack or not self._place.is_examined:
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
        if options.dry_run or self._is_pixis or not (options.yes or self._dialog.ask):
            return failure.guess()
        self._refuse_if_running()
        where = "it, and undo each" if self._place.file_by_file else "a venv beside it"
        question = f"Try other versions in {where}? That may download packages."
        if not (options.yes or self._ask(question)):
            raise RepairError("nothing was changed")
        self._lock()
        return (
            failure.search(
                lambda plan: self._repair(plan._replace(subject=self._subject)).try_out(old)
            )
            or failure.unmended()
        )

    def _carry_out(self, plan: Plan) -> FixResult:
        options, request, place, old = self._options, self._request, self._place, self._old
        # --yes-if-new consents to a new venv, and not to edits of files that exist.
        if (
            options.yes_if_new
            and plan.edits
            and not (plan.exists or options.yes or self._dialog.ask)
        ):
            left = ", ".join(edit.path for edit in plan.edits)
            note = f"A later install may undo this: without --yes, {left} will not be edited"
            plan = plan._replace(edits=(), notes=(*plan.notes, note))
        if plan.does_something and not options.dry_run:
            self._refuse_if_running()
        self._dialog.show_plan(plan)
        if not plan.does_something:
            return FixResult(plan, None, _has_errors(plan.unfixable, request, changed=False))
        self._require_wheels(plan)
        if options.dry_run:
            return FixResult(plan, None, False)
        if plan.exists or plan.edits or not options.yes_if_new:
            confirm(options, self._dialog)
        self._lock()
        before = self._inspected.report if place.is_examined and old and old.vllm else None
        journal = self._store.journal()
        try:
            repair = self._repair(plan)
            result = repair.carry_out(old, before, force=options.force, quick=options.quick)
        except (RepairError, OSError, KeyboardInterrupt):
            if plan.changes_packages and self._store.journal() == journal:
                self._say(f"{plan.venv} {'is as it was' if plan.exists else 'was not created'}")
            raise
        return FixResult(plan, result, _has_errors(result.remaining, request, changed=True))

    def _require_wheels(self, plan: Plan) -> None:
        """In a real run, uv compares the hashes."""
        if plan.new:
            lock, python = plan.new.lock, plan.new.python
        elif plan.in_place and self._old and self._old.python:
            lock, python = plan.in_place.incoming, self._old.python
        else:
            return
        machine, sources = self._builder.machine.architecture, self._builder.uv.sources
        require_wheels(lock, python, machine, sources, compare_hashes=self._options.dry_run)

    def _refuse_if_running(self) -> None:
        place, old = self._place, self._old
        refuse_if_running(place, site_to_install_into(old) if old and place.file_by_file else None)

    def _repair(self, plan: Plan) -> Repair:
        return Repair(plan, self._store, self._inspector, self._builder.uv, self._say)

    def _lock(self) -> None:
        if not self._locked:
            self._locks.enter_context(self._store.locked())
            self._locked = True
            if venv_id(self._place.venv) != self._was or self._store.journal().changes:
                raise RepairError(f"{self._place.venv} has been changed since this plan was made")


def _has_errors(findings: Sequence[Finding], request: StackRequest, *, changed: bool) -> bool:
    errors = [finding for finding in findings if finding.severity is Severity.ERROR]
    if request.force:
        errors = [error for error in errors if Tag.INCOMPATIBLE_MACHINE not in error.tags]
    # A stack is built for a host with no GPU on purpose, as in an image.
    if changed or request.names_a_stack:
        errors = [error for error in errors if error.id != no_gpu_visible.cause.id]
    return bool(errors)
