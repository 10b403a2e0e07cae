"""Write the files that the user names."""

from pathlib import Path

from doctor.errors import DoctorError
from doctor.repair.venvs.files import replace_file


def save(name: str, text: str) -> bool:
    """Replace a file by a whole new one. Return False if `name` is a device or a pipe instead."""
    path = Path(name)
    try:
        if path.exists() and not path.is_file():
            path.write_text(text, encoding="utf-8")
            return False
        replace_file(path.resolve(), text.encode())
    except OSError as error:
        raise DoctorError(f"cannot write {name}: {error.strerror}") from None
    return True
