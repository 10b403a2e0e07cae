"""`vllm-doctor fix`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from doctor.cli.errors import EXIT_FOUND, EXIT_OK, Refusal
from doctor.cli.subject import TIMEOUT, context_of
from doctor.cli.terminal import show
from doctor.cli.workshop import agrees, has_terminal, lock_builder, refusing, request_of, say
from doctor.findings import Finding, Severity
from doctor.repair.apply import Repair, last_change, roll_back
from doctor.repair.errors import RepairError
from doctor.repair.findings import ABOUT_FIT, NO_GPU, roots
from doctor.repair.inspection import Inspector, own_site
from doctor.repair.installed_packages import InstalledPackages
from doctor.repair.plan import Plan, StackRequest
from doctor.repair.planning import make_plan, needs_packages
from doctor.repair.refusals import refuse_unless_ours
from doctor.repair.select_stack import StackSelector
from doctor.repair.venvs.place import Place, locate
from doctor.repair.venvs.store import Store, identity
from doctor.repair.venvs.users import refuse_if_in_use
from doctor.report.page import BOLD, Page
from doctor.report.repair import write_kept, write_plan, write_result


def run(options: Namespace) -> int:
    if sys.platform != "linux":
        raise Refusal("fix works only on Linux and WSL")
    context = context_of(options)
    with refusing(), ExitStack() as holding:
        store = Store(locate(options.python, options.dest, context).venv)
        # Nothing is made beside the venv before the plan is agreed to.
        held = store.folder.exists() and not options.dry_run
        undone = False
        if held:
            holding.enter_context(store.held())
            changes = store.journal().changes
            if move := store.recover():
                say("An earlier run was cut short as it swapped the venvs; that is now finished")
                if move.outgoing:
                    show(partial(write_kept, "The other venv", str(store.folder / move.outgoing)))
                undone = len(move.then) < len(changes)
        else:
            store.refuse_if_held()
            if store.journal().pending:
                raise RepairError("an earlier run was cut short; without --dry-run, fix settles it")
        if options.rollback:
            return EXIT_OK if undone else _roll_back(options, store)
        inspector = Inspector(context, options.timeout or TIMEOUT, options.expect_gpus)
        return _fix(options, locate(options.python, options.dest, context), inspector, store, held)


def _fix(options: Namespace, place: Place, inspector: Inspector, store: Store, held: bool) -> int:
    def ask(question: str) -> bool:
        return has_terminal() and not (options.yes or options.dry_run) and agrees(question)

    request, was = request_of(options), identity(place.venv)
    python = place.source.python if place.source else str(place.venv)
    inspected = inspector.with_variables_mended(python, ask)
    found = InstalledPackages(inspected, in_place=place.in_place)
    old = found if place.source and (place.in_place or found.vllm) else None
    rebuilding = needs_packages(inspected, request, old) or not (place.in_place or place.by_default)
    if not (rebuilding or inspected.variables):
        plan = Plan(str(place.venv) if place.in_place else python, True)
        plan = plan._replace(beyond=tuple(roots(inspected.report)))
        show(partial(write_plan, plan))
        return _status(plan.beyond, request)
    refuse_unless_ours(place, inspected, request, rebuilding=rebuilding)
    builder = lock_builder(options, inspected.snapshot, installing=True)
    selector = StackSelector(builder, request, ask)
    plan = make_plan(place, inspected, old, builder, selector, rebuilding=rebuilding)
    if plan.does_something and not options.dry_run:
        refuse_if_in_use(place.venv)
    show(partial(write_plan, plan))
    if not plan.does_something:
        return _status(plan.beyond, request)
    if options.dry_run:
        return EXIT_OK
    if plan.exists or not options.yes_if_new:
        _confirm(options)
    with ExitStack() as holding:
        if not held:
            holding.enter_context(store.held())
            if identity(place.venv) != was or store.journal().changes:
                raise RepairError(f"{place.venv} has been changed since this plan was made")
        repair = Repair(plan, store, inspector, builder.uv, say)
        with _reassuring(plan, was):
            if plan.new:
                before = inspected.report if place.in_place and old and old.vllm else None
                result = repair.rebuild(old, before, force=options.force)
            else:
                result = repair.mend_variables(own_site(inspected.snapshot))
    show(partial(write_result, plan, result))
    return _status(result.remaining, request, changed=True)


@contextmanager
def _reassuring(plan: Plan, was: str | None) -> Iterator[None]:
    try:
        yield
    except (RepairError, OSError, KeyboardInterrupt):
        if plan.new and identity(Path(plan.venv)) == was:
            say(f"{plan.venv} is as it was" if plan.exists else f"{plan.venv} was not created")
        raise


def _roll_back(options: Namespace, store: Store) -> int:
    last = last_change(store)
    refuse_if_in_use(store.venv)
    how = f"put {store.folder / last.kept} back" if last.kept else "move the venv aside"
    how = how if last.rebuilt else "take the mended variables back"
    title = f"Plan: undo the change of {last.at} to {store.venv} ({last.summary}): {how}"
    show(lambda page: page.paragraph(title, BOLD))
    if options.dry_run:
        return EXIT_OK
    # It deletes nothing, so naming it is consent enough where nobody can be asked.
    if has_terminal():
        _confirm(options)
    aside = roll_back(store)

    def write(page: Page) -> None:
        page.paragraph(f"Done: {store.venv} is as it was before", "bold green")
        if aside:
            write_kept("The venv that fix had built", str(aside), page)

    show(write)
    return EXIT_OK


def _confirm(options: Namespace) -> None:
    if options.yes:
        return
    if not has_terminal():
        raise RepairError("nothing was changed: there is no terminal to ask at, and no --yes")
    if not agrees("Go ahead?"):
        raise RepairError("nothing was changed")


def _status(findings: Sequence[Finding], request: StackRequest, *, changed: bool = False) -> int:
    """A stack is built for a host with no GPU on purpose, as in an image."""
    excused = (NO_GPU,) * (changed or request.names_a_stack)
    excused += tuple(ABOUT_FIT) * request.force
    failing = any(f.severity is Severity.ERROR and f.id not in excused for f in findings)
    return EXIT_FOUND if failing else EXIT_OK
