"""Write the files that the user names."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from doctor.files import read_text
from doctor.repair.output_files import backup_path, write_error, write_files


def save(
    texts: Mapping[Path, str], say: Callable[[str], object], *, keep_copies: bool = True
) -> list[Path]:
    """Write the texts, and return the paths that are files and not devices or pipes.

    A file that holds anything else is kept under another name, even if the doctor once wrote it:
    it may have been edited since.
    """
    files = [path for path in texts if path.is_file() or not path.exists()]
    # A link stays a link.
    real = {Path(os.path.realpath(path)) if path.is_symlink() else path: path for path in files}
    backups = {
        path: backup_path(path)
        for path, given in real.items()
        if keep_copies and has_content(path) and text_if_readable(path) != texts[given]
    }
    try:
        for stream in texts.keys() - files:
            stream.write_text(texts[stream], encoding="utf-8")
        write_files({path: texts[given].encode() for path, given in real.items()}, backups)
    except OSError as error:
        raise write_error(error) from None
    for path, backup in backups.items():
        say(f"Kept the earlier {path} as {backup}")
    return files


def make_executable(path: Path) -> None:
    """For all who may read it. Some removable disks have no modes."""
    with suppress(OSError):
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)


def has_content(path: Path) -> bool:
    """Whether it is a file that is not empty. This user need not be able to read it."""
    return path.is_file() and path.stat().st_size > 0


def text_if_readable(path: Path) -> str:
    """A file that cannot be read counts as someone else's, and so a copy of it is kept."""
    with suppress(OSError):
        return read_text(str(path))
    return ""
