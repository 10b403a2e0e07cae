"""Exchange files of an environment for others, in a way that can be resumed and reversed.

FOLDER/files/ABSOLUTE/PATH   the files that are to come in, or that have been moved out
       displaces.json      what has to leave before they come in
"""

import errno
import json
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, ValidationError, convert, to_builtins

from doctor.files import list_folder
from doctor.repair.errors import RepairError
from doctor.repair.venvs.files import remove_tree, replace_file
from doctor.repair.venvs.permissions import copy_permissions

_FILES, _DISPLACES = "files", "displaces.json"


class Paths(Struct, frozen=True):
    """Parts of an environment, by absolute path."""

    files: list[str]
    """The bytecode of each Python file among them counts too."""
    folders: list[str] = []
    """Each is removed if it is empty by then."""
    trees: list[str] = []
    """Folders with all that they hold."""


class Displaced(Struct, frozen=True):
    """What the files in a folder of the store displace."""

    leaving: Paths
    on_return: Paths | None = None
    """What will have to leave for those to come back."""


def place_in(folder: Path, path: Path | str) -> Path:
    """Return where a folder of the store has the file that belongs at `path`."""
    return folder / _FILES / os.path.relpath(path, "/")


def held_in(folder: Path) -> tuple[list[str], list[str]]:
    """Return the absolute paths of the folders, outermost first, and of the files."""
    root = str(folder / _FILES)
    folders, files = _below(root)
    return [f.removeprefix(root) or "/" for f in folders], [f.removeprefix(root) for f in files]


def prepare(folder: Path, leaving: Iterable[str], emptied: Collection[str], later: Paths) -> None:
    """Record what the files in `folder` displace. `later` is what will be written after them."""
    folders, files = held_in(folder)
    leaving = [*leaving, *filter(os.path.lexists, files)]
    created = [path for path in folders if not os.path.lexists(path)]
    if taken := next((p for p in files if os.path.isdir(p) and not os.path.islink(p)), None):
        raise RepairError(f"{taken} is a folder, where a file has to go")
    changed = {*map(os.path.dirname, (*leaving, *files, *created)), *emptied} - set(created)
    for path in sorted(filter(os.path.isdir, changed)):
        if not os.access(path, os.W_OK | os.X_OK):
            raise RepairError(f"{path} may not be written by this user, so nothing was changed")
    displaced = Displaced(
        Paths([*leaving, *later.files], list(emptied), later.trees),
        Paths([*files, *later.files], list(created), later.trees),
    )
    _write(folder, displaced)


def displaced_by(folder: Path) -> Displaced:
    try:
        return convert(json.loads((folder / _DISPLACES).read_bytes()), Displaced)
    except (FileNotFoundError, RecursionError, ValidationError, ValueError) as error:
        raise RepairError(f"the list of files in {folder} cannot be read: {error}") from None


def move_out(incoming: Path, outgoing: Path) -> None:
    """Move to `outgoing` what the files in `incoming` displace."""
    displaced = displaced_by(incoming)
    outgoing.mkdir(exist_ok=True)
    if displaced.on_return:
        _write(outgoing, Displaced(displaced.on_return))
    leaving = displaced.leaving
    files, folders = list(leaving.files), list(leaving.folders)
    for tree in leaving.trees:
        its_folders, its_files = _below(tree)
        folders += its_folders
        files += its_files
    compiled = list(_bytecode_of(files))
    folders += {os.path.dirname(path) for path in compiled}
    folders += {f"{folder}/__pycache__" for folder in folders}
    for path in (*compiled, *files, *held_in(incoming)[1]):
        if os.path.lexists(path) and not stat.S_ISDIR(os.lstat(path).st_mode):
            _move(path, place_in(outgoing, path))
    for path in sorted(set(folders), key=len, reverse=True):
        if os.path.isdir(path) and not os.path.islink(path) and not os.listdir(path):
            (mirror := place_in(outgoing, path)).mkdir(parents=True, exist_ok=True)
            copy_permissions(Path(path), mirror)
            os.rmdir(path)


def move_in(incoming: Path) -> None:
    """Move every file in `incoming` to its place, and remove that folder."""
    folders, files = held_in(incoming)
    for path in folders:
        if not os.path.lexists(path):
            os.mkdir(path, stat.S_IMODE((mirror := place_in(incoming, path)).stat().st_mode))
            copy_permissions(mirror, Path(path))
    for path in files:
        _move(place_in(incoming, path), Path(path))
    remove_tree(incoming)


def _below(root: str) -> tuple[list[str], list[str]]:
    """Return the folders, outermost first, and the files. A link to a folder counts as a file."""
    folders, files = [], []
    for parent, inside, names in os.walk(root):
        links = [name for name in inside if os.path.islink(f"{parent}/{name}")]
        folders.append(parent)
        files += [f"{parent}/{name}" for name in (*names, *links)]
    return folders, files


def _write(folder: Path, displaced: Displaced) -> None:
    """Unlike msgspec's, the standard library's JSON takes names that are not UTF-8."""
    replace_file(folder / _DISPLACES, json.dumps(to_builtins(displaced)).encode(), durable=True)


def _bytecode_of(files: Iterable[str]) -> Iterator[str]:
    stems: dict[str, set[str]] = {}
    for path in files:
        if path.endswith(".py"):
            folder, name = os.path.split(path)
            stems.setdefault(f"{folder}/__pycache__", set()).add(name.partition(".")[0])
    for cache, names in stems.items():
        yield from (f"{cache}/{n}" for n in list_folder(cache) if n.partition(".")[0] in names)


def _move(source: Path | str, destination: Path) -> None:
    try:
        os.rename(source, destination)
    except FileNotFoundError:
        destination.parent.mkdir(parents=True)
        _move(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        destination.parent.mkdir(parents=True, exist_ok=True)
        partial = destination.with_name(f".{destination.name}.partial")
        with suppress(FileNotFoundError):
            partial.unlink()
        shutil.copy2(source, partial, follow_symlinks=False)
        if not partial.is_symlink():
            copy_permissions(Path(source), partial)
        partial.replace(destination)
        os.unlink(source)
