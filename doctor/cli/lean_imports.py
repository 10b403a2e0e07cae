"""Keep what the command does not need, or must not have, out of its own imports."""

from __future__ import annotations

import os
import site
import sys

import doctor


def leave_pythonpath() -> None:
    """PYTHONPATH is meant for the examined environment, whose packages must not replace ours."""
    value = os.environ.get("PYTHONPATH")
    entries = {os.path.abspath(entry) for entry in value.split(os.pathsep)} if value else set()
    if os.path.dirname(os.path.dirname(doctor.__file__)) not in entries:
        own = {os.path.dirname(os.__file__), *site.getsitepackages()}
        sys.path[:] = [path for path in sys.path if path not in entries or path in own]


class _NoBackportsForMsgspec:
    """msgspec prefers `typing_extensions` to `typing` (`msgspec/_utils.py`, 0.23).

    That brings in `inspect`, `dis` and `tokenize`, for features that our records do not use.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        msgspec = sys.modules.get("msgspec")
        if name == "typing_extensions" and msgspec and not hasattr(msgspec, "Struct"):
            raise ModuleNotFoundError(name=name)


def spare_msgspec_its_backports() -> None:
    """Other packages, and msgspec once it is imported, still find them."""
    sys.meta_path.insert(0, _NoBackportsForMsgspec)
