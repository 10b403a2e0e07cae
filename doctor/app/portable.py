"""Get the doctor as one file, and write it where the user asks."""

import hashlib
import os
import zipfile
from contextlib import suppress
from pathlib import Path

from doctor import unpacked
from doctor.app.options import Progress
from doctor.app.outputs import has_content, make_executable
from doctor.errors import DoctorError
from doctor.repair.errors import RepairError
from doctor.repair.output_files import backup_path, write_error, write_files


def one_file(progress: Progress) -> bytes:
    """Return the file: the one that is running, the cached one, or else a new one."""
    if unpacked.current:
        unpacked.current.archive.seek(0)
        return unpacked.current.archive.read()
    from doctor.portable.one_file import build
    from doctor.portable.own_files import source_files
    from doctor.repair.locks.sources import read_sources
    from doctor.repair.locks.uv import Uv

    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "vllm-doctor")
    source = _digest(b"".join(data for _, data in source_files()))
    with suppress(OSError):
        for cached in cache.glob(f"{source}-*.pyz"):
            if cached.stem.endswith(_digest(data := cached.read_bytes())):
                return data
    progress.say("Building the doctor as one file, with its dependencies from the package index")
    try:
        data = build(Uv(read_sources(os.environ, os.getcwd())))
    except RepairError as error:
        advice = (
            "With no index here, run `vllm-doctor portable` on a machine that has one, and use the "
            "file that it writes in place of this command"
        )
        raise RepairError(str(error), details=[*error.details, advice]) from None
    # A cache that cannot be written costs only time. Its folder is not made in a missing home.
    with suppress(OSError):
        cache.parent.mkdir(exist_ok=True)
        for earlier in cache.glob("*-*.pyz"):
            earlier.unlink()
        write_files({cache / f"{source}-{_digest(data)}.pyz": data}, {})
    return data


def write_portable(name: str, progress: Progress) -> None:
    """Write the file. Anything else that has its name is kept under another."""
    path = Path(os.path.realpath(name))
    if not path.parent.is_dir():
        raise DoctorError(f"cannot write {name}: there is no such folder")
    if path.exists() and not path.is_file():
        raise DoctorError(f"cannot write {name}: it is not a regular file")
    data = one_file(progress)
    try:
        backups = {path: backup_path(path)} if has_content(path) and not _is_ours(path) else {}
        write_files({path: data}, backups)
    except OSError as error:
        raise write_error(error) from None
    make_executable(path)
    for backup in backups.values():
        progress.say(f"Kept the earlier {name} as {backup}")
    progress.say(f"Wrote {name} ({len(data) / 1e6:.1f} MB). Run it with any Python from 3.10")


def _is_ours(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "any/doctor/unpacked.py" in archive.namelist()
    return False


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
