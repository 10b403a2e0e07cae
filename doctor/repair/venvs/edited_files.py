"""Write the user's files in step with a change to the environment, and write them back."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from doctor.files import if_present, read_bytes
from doctor.repair.errors import RepairError
from doctor.repair.output_files import backup_path, keep_copy
from doctor.repair.plan import FileEdit
from doctor.repair.venvs.files import replace_file
from doctor.repair.venvs.journal import EditedFile


def require_as_planned(edits: Iterable[FileEdit]) -> None:
    """Raise if a file has been changed since it was read, or could not be written."""
    for edit in edits:
        if _content(path := Path(edit.path)) != edit.before:
            raise RepairError(f"{path} has been changed since this plan was made")
        if not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK | os.X_OK)):
            raise RepairError(f"{path} may not be written by this user; --venv-only leaves it out")


def kept_contents(edits: Iterable[FileEdit], folder: Path) -> tuple[EditedFile, ...]:
    """Save both contents of each file in `folder`."""
    files = []
    for edit in edits:
        folder.mkdir(exist_ok=True)
        for data in (edit.before, edit.after):
            # It may hold an index's password, and so is no more open than the file.
            replace_file(folder / _digest(data), data, durable=True, like=Path(edit.path))
        files.append(EditedFile(edit.path, _digest(edit.before), _digest(edit.after)))
    return tuple(files)


def reverted(files: Iterable[EditedFile]) -> tuple[EditedFile, ...]:
    return tuple(EditedFile(file.path, file.after, file.before) for file in files)


def edited_since(files: Iterable[EditedFile]) -> list[str]:
    """Return the paths that hold neither of their two contents."""
    return [f.path for f in files if _digest(_content(Path(f.path))) not in (f.before, f.after)]


def write(files: Iterable[EditedFile], folder: Path) -> None:
    """Give each file its `after`. Any other content than its `before` is kept as `NAME.bak`."""
    for file in files:
        path = Path(file.path)
        if (present := _digest(_content(path))) != file.after and path.parent.is_dir():
            data = read_bytes(str(folder / file.after))
            if present != file.before and path.exists():
                keep_copy(path, backup_path(path))
            replace_file(path, data, durable=True)


def _content(path: Path) -> bytes:
    with if_present():
        return read_bytes(str(path))
    return b""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
