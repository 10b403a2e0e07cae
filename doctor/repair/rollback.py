"""Undo what `fix` has done to an environment and to the user's files."""

import os
from pathlib import Path

from doctor.collect.runtime.venv_variables import read_hook, site_folders
from doctor.repair.errors import RepairError
from doctor.repair.venvs import edited_files, moves
from doctor.repair.venvs.hook import write_hook
from doctor.repair.venvs.journal import JournalEntry
from doctor.repair.venvs.store import Store, venv_id


def last_change(store: Store, *, force: bool = False) -> JournalEntry:
    """Return the change that a rollback would undo, or raise if it cannot be undone.

    With `force`, files that have been edited since are no obstacle.
    """
    changes = store.journal().changes
    if not changes:
        raise RepairError(f"there is nothing to roll back: fix has not changed {store.venv}")
    last, present = changes[-1], venv_id(store.venv)
    kept = store.folder / last.kept if last.kept else None
    if kept and not kept.is_dir():
        what = "replaced files are" if last.in_place else "earlier venv is"
        raise RepairError(f"the {what} no longer at {kept}")
    if present != last.venv and not (present is None and kept and last.rebuilt):
        details = [f"The one that it replaced is at {kept}"] if kept else []
        raise RepairError(f"{store.venv} is no longer the venv that fix changed", details=details)
    if kept and last.in_place and (others := _replaced_since(kept)):
        raise RepairError(
            "an installer has since changed packages that fix replaced, and their files would mix",
            details=others[:10],
        )
    if not force and (edited := edited_files.edited_since(last.files)):
        raise RepairError(
            "a file that fix edited has been changed since; --force rolls it back all the same, "
            "and keeps a copy as NAME.bak",
            details=edited,
        )
    return last


def roll_back(store: Store, last: JournalEntry) -> Path | None:
    """Undo the last change. The caller has to hold the store's lock.

    Returns where the venv or the files that `fix` had installed are now, if any were moved aside.
    """
    if last.rebuilt or last.in_place:
        return store.swap_back()
    for site in map(Path, site_folders(str(store.venv))):
        if read_hook(site) not in (None, last.hook_before):
            write_hook(site, last.hook_before)
    earlier = store.journal().changes[:-1]
    if last.files:
        store.edit_files(earlier, edited_files.reverted(last.files))
    else:
        store.record(earlier)
    return None


def undo_unverified(store: Store) -> Path | None:
    """Take out a change in place that was never verified, and return where its files are now."""
    store.recover()
    changes = store.journal().changes
    return store.swap_back(interruptible=False) if changes and not changes[-1].verified else None


def _replaced_since(kept: Path) -> list[str]:
    """The `.dist-info` folders that fix installed and that are gone, or the other way round."""

    def of_packages(paths: list[str]) -> set[str]:
        return {os.path.dirname(path) for path in paths if path.endswith(".dist-info/METADATA")}

    installed = of_packages(moves.displaced_by(kept).leaving.files)
    names = (folder.rpartition("-")[0] for folder in of_packages(moves.held_in(kept)[1]))
    present = {str(f) for n in map(Path, names) for f in n.parent.glob(f"{n.name}-*.dist-info")}
    return sorted({f for f in installed if not os.path.isdir(f)} | (present - installed))
