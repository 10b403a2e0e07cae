"""Undo the last `fix`."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from doctor.app.fix_session import Dialog, FixOptions, confirm, open_store, refuse_if_running
from doctor.app.inspection import context_of
from doctor.repair.rollback import last_change, roll_back


class RolledBack(NamedTuple):
    """The environment whose last change was undone."""

    venv: Path
    set_aside: Path | None
    """Where the venv or the files that `fix` had installed now lie."""
    in_place: bool


def undo_fix(options: FixOptions, dialog: Dialog) -> RolledBack | None:
    """Undo the last change. Return None after a dry run, or if an interrupted run had undone it."""
    with ExitStack() as locks:
        context = context_of(options)
        store, _, has_undone = open_store(locks, options, context, dialog)
        if has_undone:
            return None
        last = last_change(store, force=options.force)
        refuse_if_running(options.destination(context))
        dialog.show_rollback(store, last)
        if options.dry_run:
            return None
        # It deletes nothing, so naming it is consent enough where nobody can be asked.
        if dialog.ask:
            confirm(options, dialog)
        journal = store.journal()
        try:
            return RolledBack(store.venv, roll_back(store, last), last.in_place)
        except OSError:
            if last.rebuilt and store.journal() == journal:
                dialog.progress.say(f"{store.venv} is as it was")
            raise
