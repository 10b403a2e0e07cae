"""Where the doctor is, when it runs from the one file that `portable` writes."""

import shutil
from typing import IO, NamedTuple


class Unpacked(NamedTuple):
    archive: IO[bytes]
    folder: str
    """The temporary folder that the doctor and its dependencies are imported from."""


current: Unpacked | None = None
"""Set by `portable/main_script.py`. None in an installed doctor."""


def remove() -> None:
    """Delete the temporary folder, if there is one. Nothing of ours can be imported after this."""
    if current:
        shutil.rmtree(current.folder, ignore_errors=True)
