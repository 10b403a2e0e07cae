"""Show a tool the user's folders with a few files changed, and leave the real ones alone."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def mirrored(contents: Mapping[Path, bytes]) -> Iterator[Callable[[Path], Path]]:
    """Yield a function that gives a path's place in a tree where all but `contents` is a link.

    The whole way from the root is mirrored, so that relative paths lead where they did.
    """
    with tempfile.TemporaryDirectory() as scratch:

        def place(path: Path) -> Path:
            return Path(scratch, path.relative_to("/"))

        folders = {folder for path in contents for folder in path.parents}
        for folder in sorted(folders):
            place(folder).mkdir(exist_ok=True)
            with suppress(PermissionError):
                for entry in (folder / name for name in os.listdir(folder)):
                    if entry not in folders and entry not in contents:
                        place(entry).symlink_to(entry)
        for path, data in contents.items():
            place(path).write_bytes(data)
        yield place
