"""Which folder `fix` works on, and which it leaves alone."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from doctor.collect.environment.target import NoTarget, choose_target, is_conda_base
from doctor.collect.runtime.context import Context
from doctor.files import list_folder, on_path
from doctor.remedies.instructions import Instructions
from doctor.remedies.render.fix import NEW_VENV
from doctor.repair.errors import RepairError
from doctor.repair.venvs.store import Store, venv_id
from doctor.snapshot.python import ChosenPython

_PROJECT_FILES = (".git", "pyproject.toml", "setup.py")


class Destination(NamedTuple):
    """The folder that `fix` writes to, and the environment that it starts from."""

    venv: Path
    """Where the result goes, with links resolved."""
    source: ChosenPython | None
    """The environment to examine, if there is one."""
    by_default: bool = False
    """`source` is not to be changed, and `venv` is only where a new one would go."""
    file_by_file: bool = False
    """It cannot be swapped as a whole. For a system Python, `venv` is its interpreter."""

    @property
    def is_examined(self) -> bool:
        """Whether it is the examined environment itself."""
        source = self.source and self.source.environment
        return self.file_by_file or bool(source and Path(source).resolve() == self.venv)

    def store(self, env: Mapping[str, str]) -> Store:
        """It lies beside the environment, or where that cannot be, with this user's state."""
        beside = Store(self.venv)
        has_room = self.venv.is_dir() and os.access(self.venv.parent, os.W_OK | os.X_OK)
        if not self.file_by_file or has_room or beside.folder.exists():
            return beside
        state = env.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        return Store(self.venv, Path(state, "vllm-doctor", quote(os.fsencode(self.venv), safe="")))


def locate(
    given: str | None, dest: str | None, context: Context, *, in_place: bool = False
) -> Destination:
    """Work out the folders from `--python`, `--dest`, `--in-place` and the active environment."""
    if dest is not None:
        return _with_dest(given, dest, context)
    if folder := _missing_venv(given, context):
        return Destination(folder, None)
    source = _chosen(given, context)
    if source and source.kind == "venv" and source.environment:
        return Destination(Path(source.environment).resolve(), source, file_by_file=in_place)
    if source and (in_place or (source.environment and not is_conda_base(source.environment))):
        return Destination(Path(source.environment or source.python).resolve(), source, False, True)
    return Destination(Path(context.cwd, ".venv").resolve(), source, by_default=True)


def why_not_replaced(venv: Path) -> str | None:
    """Return the reason why a venv must not be swapped for another, or None if it may be."""
    mounts = re.findall(rb"^(?:\S+ ){4}(\S+)", Path("/proc/self/mountinfo").read_bytes(), re.M)
    for escaped in mounts:
        mount = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), escaped))
        if Path(mount).is_relative_to(venv):
            return f"{mount} is a mount point, which cannot be moved"
    for name in _PROJECT_FILES:
        if os.path.lexists(venv / name):
            return f"{venv} holds {name}, so it is a project's folder as well as a venv"
    parent = next(folder for folder in venv.parents if folder.exists())
    return why_not_written(venv) or why_not_written(parent, any_owner=True)


def why_not_written(folder: Path, *, any_owner: bool = False) -> str | None:
    """Return the reason why this user should not write to a folder, or None if they may."""
    if not folder.exists():
        return None
    if not os.access(folder, os.W_OK | os.X_OK):
        return f"{folder} may not be written by this user"
    # A rebuilt venv keeps its owner. A new one is root's.
    is_new = not (any_owner or (folder / "pyvenv.cfg").exists())
    if is_new and os.geteuid() == 0 and (owner := folder.stat().st_uid):
        return f"{folder} belongs to user {owner}, who could not change what root builds there"
    return None


def _with_dest(given: str | None, dest: str, context: Context) -> Destination:
    if not dest:
        raise RepairError("--dest was given an empty path")
    folder = Path(dest).expanduser().resolve()
    if venv_id(folder):
        # An earlier run got this far.
        return Destination(folder, _chosen(str(folder), context))
    if folder.exists() and (not folder.is_dir() or list_folder(str(folder))):
        raise RepairError(f"--dest {folder} exists already; name a new or empty folder")
    return Destination(folder, _chosen(given, context))


def _missing_venv(given: str | None, context: Context) -> Path | None:
    """Return a venv that was named and is missing: new, deleted, or in the middle of a swap."""
    named = given if given is not None else context.env.get("VIRTUAL_ENV")
    if named is None and not context.env.get("CONDA_PREFIX"):
        local = Path(context.cwd, ".venv").resolve()
        named = str(local) if Store(local).folder.exists() else None
    if not named or re.fullmatch(r"python[\d.]*", named):
        return None
    if "/" not in named and any(on_path(named, context.env, context.cwd)):
        return None
    folder = Path(re.sub(r"/bin/python[\d.]*$", "", named) or "/").expanduser().resolve()
    return None if folder.exists() else folder


def _chosen(given: str | None, context: Context) -> ChosenPython | None:
    try:
        return choose_target(given, context)
    except NoTarget as error:
        if given is None and not context.env.get("VIRTUAL_ENV"):
            return None
        command = ("vllm-doctor", "fix", "--dest", NEW_VENV)
        step = Instructions("Build a new venv elsewhere", (command,))
        raise RepairError(f"{error}; it was left alone", next_steps=[step]) from None
