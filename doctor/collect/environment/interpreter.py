"""Ask the examined interpreter about itself, and work out its import path.

The order of the path and the reading of `.pth` files follow CPython 3.13 and 3.15, `Lib/site.py`.
"""

import errno
import os
from typing import Any

from doctor.collect.environment.target import NoTarget, is_conda_base
from doctor.collect.runtime.context import Context
from doctor.files import exists, list_folder, read_text
from doctor.process.child import NoAnswer, TimedOut, describe
from doctor.process.session import Session
from doctor.snapshot.fact import Fact, absent, failed, known
from doctor.snapshot.python import Interpreter

_SCRIPT = os.path.join(os.path.dirname(__file__), "interpreter_script.py")
# The others could make it run the user's code, or wait for input.
_KEPT_PYTHON_VARIABLES = {"PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONPLATLIBDIR", "PYTHONUSERBASE"}
_TOO_OLD = "is older than Python 3.8: too old to examine, and too old for vLLM"
# These tell of the user, a limit or the disk, and nothing of the interpreter.
_FAILED_READS = ("EACCES", "EAGAIN", "EIO", "EMFILE", "ENFILE", "ENOMEM", "ESTALE")
_NOT_ITS_FAULT = (
    *(os.strerror(getattr(errno, name)) for name in _FAILED_READS),
    "MemoryError",
    "failed to map segment",
)


def start_interpreter(python: str, context: Context, timeout: float) -> Session:
    """Start `python` in such a way that none of its packages or `.pth` files runs."""
    env = {
        name: value
        for name, value in context.env.items()
        if not name.startswith("PYTHON") or name in _KEPT_PYTHON_VARIABLES
    }
    return Session(python, _SCRIPT, timeout, env, context.cwd, context.account, site=False)


def read_interpreter(session: Session, context: Context) -> Fact[Interpreter]:
    """Ask a started interpreter about itself. The fact is absent if it did not start.

    Raises `NoTarget` if it is too old, or not Python.
    """
    python = session.name
    try:
        with session:
            return known(_interpreter(session.call("describe"), context))
    except TimedOut as error:
        return failed(str(error))
    except OSError as error:
        return failed(describe(error))
    except NoAnswer as error:
        if any(words in str(error) for words in _NOT_ITS_FAULT) and not _nobody_can_run(python):
            return failed(str(error))
        if os.path.islink(python) and not os.path.exists(python):
            return absent(f"{python} is a link to {os.path.realpath(python)}, which is gone")
        if "SyntaxError" in str(error) or b"too_old" in session.received:
            raise NoTarget(f"{python} {_TOO_OLD}") from None
        if session.status == 0:
            raise NoTarget(f"{python} does not answer like a Python interpreter") from None
        return absent(str(error))


def _nobody_can_run(program: str) -> bool:
    try:
        return not os.stat(program).st_mode & 0o111 or bool(
            os.statvfs(program).f_flag & os.ST_NOEXEC
        )
    except OSError:
        return False


def python_path(context: Context) -> list[str]:
    """Return the entries of PYTHONPATH as absolute paths."""
    value = context.env.get("PYTHONPATH")
    return [context.absolute(entry) for entry in value.split(":")] if value else []


def _interpreter(answer: dict[str, Any], context: Context) -> Interpreter:
    import_path = [*python_path(context), *map(os.fsdecode, answer["standard_library"])]
    hooks = []
    trims = tuple(map(int, answer["version"].split(".")[:2])) >= (3, 15)
    for folder in map(os.fsdecode, answer["site_folders"]):
        import_path.append(folder)
        for name in list_folder(folder):
            if name.endswith(".pth") and not name.startswith("."):
                entries, holds_code = _read_pth(folder, name, trims)
                import_path += entries
                if holds_code:
                    hooks.append(f"{folder}/{name}")
    prefix = os.fsdecode(answer["prefix"])
    is_conda = os.path.isdir(f"{prefix}/conda-meta")
    marker = f"{os.path.dirname(os.fsdecode(answer['os_module']))}/EXTERNALLY-MANAGED"
    return Interpreter(
        executable=os.fsdecode(answer["executable"]),
        version=answer["version"],
        kind="venv" if answer["is_venv"] else "conda" if is_conda else "system",
        prefix=prefix,
        markers=answer["markers"],
        import_path=tuple(dict.fromkeys(import_path)),
        extension_suffixes=tuple(answer["extension_suffixes"]),
        user_site=answer["user_site"] and os.fsdecode(answer["user_site"]),
        unrun_hooks=tuple(hooks),
        externally_managed=not answer["is_venv"] and os.path.isfile(marker),
        is_conda_base=is_conda and is_conda_base(prefix),
        include=os.fsdecode(answer["include"]),
    )


def _read_pth(folder: str, name: str, trims: bool) -> tuple[list[str], bool]:
    entries, holds_code = [], False
    for written in read_text(f"{folder}/{name}").splitlines():
        line = written.strip() if trims else written
        if line.startswith(("import ", "import\t")):
            holds_code = True
        elif line.strip() and not line.startswith("#"):
            entry = os.path.normpath(os.path.join(folder, line.rstrip()))
            if exists(entry):
                entries.append(entry)
    return entries, holds_code
