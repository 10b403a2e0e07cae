"""The processes that run from a venv. Source: proc(5)."""

import os
from contextlib import suppress
from pathlib import Path

from doctor.files import list_folder, on_path
from doctor.repair.errors import RepairError


def refuse_if_in_use(venv: Path, *, by_others: bool = True) -> None:
    """Raise if a process runs from the venv: its later imports would come from the new one.

    Given a site-packages folder, it finds the processes that have loaded a library from there.
    """
    every = [int(name) for name in list_folder("/proc") if name.isdecimal()]
    pids = every if by_others else [os.getpid()]
    users = [pid for pid in pids if _runs_from(pid, f"{venv}/")]
    if os.getpid() in users:
        raise RepairError(
            f"vllm-doctor itself runs from {venv}. Install it on its own, with install.sh, or "
            "build elsewhere with --dest"
        )
    if users:
        # Not the command line, which may hold an API key.
        named = [f"process {pid} ({_read(pid, 'comm').strip()})" for pid in users]
        raise RepairError(f"{venv} is in use; stop what runs from it first", details=named[:10])


def _runs_from(pid: int, venv: str) -> bool:
    """For another user's process, only the command line can be seen."""
    arguments = _read(pid, "cmdline").split("\0")
    if not arguments[0]:
        return False
    cwd, program = "/", arguments[0]
    with suppress(OSError):
        cwd, program = os.readlink(f"/proc/{pid}/cwd"), os.readlink(f"/proc/{pid}/exe")
        if not os.path.samefile(f"/proc/{pid}/root{venv}", venv):
            return False
    paths = [arguments[0], program]
    if "python" in os.path.basename(program):
        # A worker that has retitled itself is known by the libraries that it has loaded.
        if f" {venv}" in _read(pid, "maps"):
            return True
        if "/" not in arguments[0]:
            env = dict(e.partition("=")[::2] for e in _read(pid, "environ").split("\0"))
            paths[0] = next(on_path(arguments[0], env, cwd), "")
    # The last name is left as it is: a venv's python is a link out of the venv.
    folders = (os.path.dirname(os.path.join(cwd, path)) for path in paths if "/" in path)
    return any(f"{os.path.realpath(folder)}/".startswith(venv) for folder in folders)


def _read(pid: int, name: str) -> str:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""
