"""The records of `journal.json`: what `fix` has changed, and any change that is under way."""

from typing import Annotated

from msgspec import Meta, Struct

SCHEMA = 2
"""Schema 1 knows only swaps of venvs and variables. A journal that holds no more is written so."""
Folder = Annotated[str, Meta(pattern=r"^(ready|(previous|undone)-[0-9]+)$")]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$")]


class EditedFile(Struct, frozen=True):
    """One of the user's files. Each of its two contents is kept under its SHA-256."""

    path: str
    before: Digest
    after: Digest


class JournalEntry(Struct, frozen=True):
    """One run of `fix` that a rollback can undo."""

    at: str
    summary: str
    venv: str
    """The identity of the venv that it built or changed."""
    rebuilt: bool
    kept: Folder | None = None
    """The venv or the files that it replaced, if there were any."""
    hook_before: str | None = None
    """If only variables were overridden, the text that the hook had before."""
    files: tuple[EditedFile, ...] = ()
    in_place: bool = False
    """It replaced single files of the environment."""
    verified: bool = True
    """A change in place is verified after it is made. Until then, the next run undoes it."""


class PendingSwap(Struct, frozen=True):
    """A swap that has begun: `incoming` becomes the venv, and the venv becomes `outgoing`."""

    incoming: Folder | None
    outgoing: Folder | None
    arrival: str | None
    """The identity of `incoming`. Once the venv has it, the swap has happened."""
    then: tuple[JournalEntry, ...]
    """The journal's entries once it has happened."""
    files: tuple[EditedFile, ...] = ()
    """Those that get their `after` once it has happened."""
    in_place: bool = False
    """Single files are moved, and the swap is always finished."""
    cleared: bool = False
    """The files that leave have all left."""


class Journal(Struct, frozen=True):
    """The contents of `journal.json`."""

    schema: int = 1
    changes: tuple[JournalEntry, ...] = ()
    pending: PendingSwap | None = None


def journal_of(changes: tuple[JournalEntry, ...], pending: PendingSwap | None) -> Journal:
    """Give it the oldest schema under which no release would misread it."""
    records: list[JournalEntry | PendingSwap] = [*changes]
    records += [pending, *pending.then] if pending else []
    is_plain = not any(record.files or record.in_place for record in records)
    return Journal(1 if is_plain else SCHEMA, changes, pending)
