"""Read the files that the user names, of which `-` is standard input."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader

from doctor.errors import DoctorError
from doctor.snapshot import store
from doctor.snapshot.model import Snapshot


@contextmanager
def reading(path: str, unreadable: type[Exception]) -> Iterator[BufferedReader]:
    """Open `path`. An `OSError`, or the reader's error `unreadable`, becomes a `DoctorError`."""
    name = "standard input" if path == "-" else path
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            yield file
    except OSError as error:
        raise DoctorError(f"cannot read {name}: {error.strerror}") from None
    except unreadable as error:
        raise DoctorError(f"cannot read {name}: {error}") from None


def load_snapshot(path: str) -> Snapshot:
    """Read a saved snapshot. Raises `DoctorError`."""
    with reading(path, store.SnapshotError) as file:
        return store.load(file.read(store.MAX_BYTES + 1))
