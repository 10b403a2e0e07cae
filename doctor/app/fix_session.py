"""What `fix` and its rollback share: the options, the questions, and the locked store."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from doctor.app.options import Progress
from doctor.app.stacks import StackOptions
from doctor.collect.runtime.context import Context
from doctor.collect.runtime.venv_variables import site_folders
from doctor.errors import DoctorError
from doctor.process.interrupts import raise_if_interrupted
from doctor.repair.errors import RepairError
from doctor.repair.plan import Plan
from doctor.repair.rollback import undo_unverified
from doctor.repair.venvs.destination import Destination, locate
from doctor.repair.venvs.journal import JournalEntry
from doctor.repair.venvs.store import Store
from doctor.repair.venvs.users import refuse_if_in_use


class FixOptions(StackOptions, frozen=True):
    """Which stack to build, what to change, and how much may be done without asking."""

    dry_run: bool = False
    yes: bool = False
    yes_if_new: bool = False
    force: bool = False
    quick: bool = False
    nvcc: bool = False
    in_place: bool = False
    requirements: tuple[str, ...] = ()
    venv_only: bool = False

    @property
    def flags_of_the_home(self) -> tuple[str, ...]:
        """Those that a suggested command has to repeat."""
        files = [word for path in self.requirements for word in ("--requirements", path)]
        return (*files, *["--in-place"] * self.in_place, *["--venv-only"] * self.venv_only)

    def destination(self, context: Context) -> Destination:
        return locate(self.python, self.dest, context, in_place=self.in_place)


class Dialog(NamedTuple):
    """The callbacks through which `fix` shows what it is about to do, and asks for consent."""

    progress: Progress
    show_plan: Callable[[Plan], object]
    show_rollback: Callable[[Store, JournalEntry], object]
    show_other_venv: Callable[[Path], object]
    """Told where an interrupted run left the venv, or the files, that are not in use."""
    ask: Callable[[str], bool] | None = None
    """None if there is nobody to ask."""


class OpenStore(NamedTuple):
    store: Store
    is_locked: bool
    has_undone: bool
    """It has just finished a rollback, or undone a change that was cut short."""


def open_store(
    locks: ExitStack, options: FixOptions, context: Context, dialog: Dialog
) -> OpenStore:
    """Lock the store if there is one, and settle what an earlier run left."""
    if sys.platform != "linux":
        raise DoctorError("fix works only on Linux and WSL")
    if options.dest is not None and options.in_place:
        raise RepairError("--dest builds a new venv, and so cannot go with --in-place or --system")
    store = options.destination(context).store(context.env)
    # Nothing is made beside the venv before the plan is agreed to.
    if options.dry_run or not store.folder.exists():
        store.refuse_if_locked()
        journal = store.journal()
        if journal.pending or not all(change.verified for change in journal.changes):
            raise RepairError("an earlier run was cut short; without --dry-run, fix settles it")
        return OpenStore(store, False, False)
    locks.enter_context(store.locked())
    changes, move = store.journal().changes, store.recover()
    if aside := undo_unverified(store):
        dialog.progress.say("An earlier run was cut short before it had verified; it is undone")
        dialog.show_other_venv(aside)
    elif move:
        what = "swapped the venvs" if move.incoming and not move.in_place else "changed files"
        dialog.progress.say(f"An earlier run was cut short as it {what}; that is now finished")
        if move.outgoing:
            dialog.show_other_venv(store.folder / move.outgoing)
    return OpenStore(store, True, bool(aside or (move and len(move.then) < len(changes))))


def refuse_if_running(place: Destination, site: Path | None = None) -> None:
    """Raise if a process would lose its packages. `site` is that of a system Python."""
    source = place.source
    if not (place.file_by_file and source) or source.kind == "venv":
        refuse_if_in_use(place.venv)
    elif source.kind == "conda":
        # Its interpreter stays, and may be the one behind the doctor's own venv.
        for folder in site_folders(str(place.venv)):
            refuse_if_in_use(Path(folder))
    elif site:
        # A notebook's kernel, from which fix is run, has to be restarted afterwards.
        refuse_if_in_use(site, by_others=False)


def confirm(options: FixOptions, dialog: Dialog) -> None:
    raise_if_interrupted()
    if options.yes:
        return
    if not dialog.ask:
        raise RepairError("nothing was changed: there is no terminal to ask at, and no --yes")
    if not dialog.ask("Go ahead?"):
        raise RepairError("nothing was changed")
