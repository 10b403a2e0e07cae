"""The files that a command is told to read and write, of which `-` is the standard stream."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader

from doctor.cli.errors import Refusal


@contextmanager
def reading(path: str, unreadable: type[Exception]) -> Iterator[BufferedReader]:
    """`unreadable` is how the reader says that the content will not do."""
    name = "standard input" if path == "-" else path
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            yield file
    except OSError as error:
        raise Refusal(f"cannot read {name}: {error.strerror}") from None
    except unreadable as error:
        raise Refusal(f"cannot read {name}: {error}") from None


def save(name: str, text: str) -> bool:
    """An earlier file is replaced only by a whole one. False for a device or a pipe."""
    from pathlib import Path

    from doctor.repair.venvs.files import replace_file

    path = Path(name)
    try:
        if path.exists() and not path.is_file():
            path.write_text(text, encoding="utf-8")
            return False
        replace_file(path.resolve(), text.encode())
    except OSError as error:
        raise Refusal(f"cannot write {name}: {error.strerror}") from None
    return True
