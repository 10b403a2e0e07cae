"""The folder beside an environment where its successor is built, and its predecessors are kept.

VENV.vllm-doctor/journal.json   what was changed, and any swap that is under way
                 building/      never the user's, and so the only one that is deleted freely
                 ready/         verified, and about to be swapped in
                 previous-1/    a venv, or files of an environment, that were replaced
                 undone-1/      a venv, or files, that were rolled back
                 contents/      the user's edited files, before and after
"""

import errno
import fcntl
import os
import signal
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from doctor.collect.environment.target import venv_settings
from doctor.files import read_bytes
from doctor.process.interrupts import postponing, raise_if_interrupted
from doctor.repair.errors import RepairError
from doctor.repair.venvs import edited_files, moves
from doctor.repair.venvs.files import exchange, remove_tree, replace_file
from doctor.repair.venvs.journal import (
    SCHEMA,
    EditedFile,
    Journal,
    JournalEntry,
    PendingSwap,
    journal_of,
)
from doctor.repair.venvs.permissions import copy_permissions, settings_file

SUFFIX = ".vllm-doctor"
ID_KEY = "vllm-doctor"
_READY = "ready"


class _SchemaOnly(Struct):
    schema: int


def venv_id(venv: Path) -> str | None:
    """Return the id that `fix` wrote into `pyvenv.cfg`: empty if none, None for no folder."""
    return venv_settings(str(venv)).get(ID_KEY, "") if os.path.lexists(venv) else None


class Store:
    """The folder beside a venv. Its journal lets a later run finish or undo a swap."""

    def __init__(self, venv: Path, folder: Path | None = None) -> None:
        """`venv` may be any environment's folder, or a system Python with a `folder` elsewhere."""
        self.venv = venv
        self.folder = folder or Path(f"{venv}{SUFFIX}")
        self.contents = self.folder / "contents"
        self.building = self.folder / "building"
        self._journal = self.folder / "journal.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder against another `fix`. The kernel unlocks it however this one ends."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(self.folder / "held", "a") as guard:
            self._lock(guard.fileno())
            try:
                self._share()
                yield
            finally:
                with suppress(OSError):
                    self._tidy()

    def refuse_if_locked(self) -> None:
        with suppress(FileNotFoundError, PermissionError), open(self.folder / "held", "r+") as file:
            self._lock(file.fileno())

    def journal(self) -> Journal:
        try:
            data = read_bytes(str(self._journal))
            if (schema := json.decode(data, type=_SchemaOnly).schema) > SCHEMA:
                raise RepairError(f"{self._journal} has format {schema}: use a newer vllm-doctor")
            return json.decode(data, type=Journal)
        except FileNotFoundError:
            return Journal()
        except (DecodeError, RecursionError, UnicodeError) as error:
            raise RepairError(
                f"{self._journal} is damaged ({error}). Nothing was touched; rename that file to "
                "go on without its rollbacks"
            ) from None

    def record(self, changes: tuple[JournalEntry, ...], pending: PendingSwap | None = None) -> None:
        """Write the journal."""
        text = json.format(json.encode(journal_of(changes, pending))) + b"\n"
        replace_file(self._journal, text, durable=True, like=self.folder / "held")

    def free_name(self, kind: str) -> str:
        """Return an unused folder name such as `previous-2`."""
        taken = {change.kept for change in self.journal().changes}
        names = (f"{kind}-{number}" for number in count(1))
        return next(n for n in names if n not in taken and not os.path.lexists(self.folder / n))

    def swap_in(self, change: JournalEntry) -> None:
        """Make `building` the venv, or move its files in, and record `change`."""
        if os.path.lexists(self.folder / _READY):
            (self.folder / _READY).rename(self.folder / self.free_name("undone"))
        then = (*self.journal().changes, change)
        files = change.files if change.verified else ()
        self._swap(PendingSwap(_READY, change.kept, change.venv, then, files, change.in_place))

    def edit_files(self, changes: tuple[JournalEntry, ...], files: tuple[EditedFile, ...]) -> None:
        """Give files their new contents and record `changes`, with the environment as it is."""
        self._swap(PendingSwap(None, None, venv_id(self.venv), changes, files))

    def swap_back(self, *, interruptible: bool = True) -> Path | None:
        """Undo the last change of packages. Returns where what it had installed is now."""
        *earlier, last = self.journal().changes
        outgoing = self.free_name("undone") if os.path.lexists(self.venv) else None
        arrival = venv_id(self.folder / last.kept) if last.kept else None
        files = edited_files.reverted(last.files) if last.verified else ()
        pending = PendingSwap(last.kept, outgoing, arrival, tuple(earlier), files, last.in_place)
        self._swap(pending, interruptible=interruptible)
        return self.folder / outgoing if outgoing else None

    def recover(self) -> PendingSwap | None:
        """Finish or abandon a swap that was interrupted. Returns it if it has now happened."""
        remove_tree(self.building)
        journal = self.journal()
        if (pending := journal.pending) is None:
            return None
        done = self._move_files(pending) if pending.in_place else self._settle_venvs(pending)
        if done:
            edited_files.write(pending.files, self.contents)
        self.record(pending.then if done else journal.changes)
        return pending if done else None

    def _move_files(self, pending: PendingSwap) -> bool:
        """Each half can be repeated from any point, since the second waits for the journal."""
        assert pending.incoming
        assert pending.outgoing
        incoming, outgoing = self.folder / pending.incoming, self.folder / pending.outgoing
        if not pending.cleared:
            moves.move_out(incoming, outgoing)
            self.record(self.journal().changes, replace(pending, cleared=True))
        moves.move_in(incoming)
        return True

    def _settle_venvs(self, pending: PendingSwap) -> bool:
        incoming = self.folder / pending.incoming if pending.incoming else None
        if incoming and incoming.exists() and not os.path.lexists(self.venv):
            incoming.rename(self.venv)
        done = venv_id(self.venv) == pending.arrival
        if incoming and incoming.exists() and (done or pending.incoming == _READY):
            if not done and venv_id(incoming) == pending.arrival:
                incoming.rename(self.building)
                remove_tree(self.building)
            else:
                incoming.rename(self.folder / (pending.outgoing or self.free_name("undone")))
        return done

    def _swap(self, pending: PendingSwap, *, interruptible: bool = True) -> None:
        if interruptible:
            raise_if_interrupted()
        try:
            with postponing(signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
                if pending.in_place and pending.incoming == _READY:
                    self.building.rename(self.folder / _READY)
                self.record(self.journal().changes, pending)
                try:
                    if not pending.in_place:
                        self._rename(pending)
                finally:
                    self.recover()
        except OSError as error:
            if error.errno not in (errno.EXDEV, errno.EBUSY):
                raise
            raise RepairError(
                f"{self.venv} cannot be moved ({error.strerror}), as when it is part of a "
                "container's image. It is unchanged; --in-place changes its packages where "
                "they are, and --dest builds a new venv elsewhere"
            ) from None

    def _rename(self, pending: PendingSwap) -> None:
        """Exchange the venv or move it aside. `recover` does the rest, as it would after a kill."""
        if pending.incoming == _READY:
            self.building.rename(self.folder / _READY)
        incoming = self.folder / pending.incoming if pending.incoming else None
        if pending.outgoing and not (incoming and exchange(incoming, self.venv)):
            self.venv.rename(self.folder / pending.outgoing)

    def _share(self) -> None:
        """Give the folder the venv's permissions, so that its owner can roll back after root."""
        if self.folder.parent == self.venv.parent:
            copy_permissions(self.venv, self.folder, adding=stat.S_IRWXU)
        guard = self.folder / "held"
        copy_permissions(settings_file(self.venv), guard, adding=stat.S_IRUSR | stat.S_IWUSR)
        with suppress(OSError):
            replace_file(self.folder / ".gitignore", b"*\n", like=guard)

    def _lock(self, guard: int) -> None:
        try:
            fcntl.flock(guard, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed it since it was opened.
            if os.path.samestat(os.fstat(guard), os.stat(self.folder / "held")):
                return
        except (BlockingIOError, FileNotFoundError):
            pass
        raise RepairError(f"another vllm-doctor fix is working on {self.venv}")

    def _tidy(self) -> None:
        remove_tree(self.building)
        ours = {"held", ".gitignore", self._journal.name}
        with suppress(RepairError):
            if set(os.listdir(self.folder)) <= ours and self.journal() == Journal():
                remove_tree(self.folder)
