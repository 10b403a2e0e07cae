"""Keep the examined environment's packages out of the doctor's own imports."""

import os
import site
import sys

import doctor


def leave_pythonpath() -> None:
    """Take PYTHONPATH off `sys.path`: it is meant for the examined environment, not for us."""
    value = os.environ.get("PYTHONPATH")
    entries = {os.path.abspath(entry) for entry in value.split(os.pathsep)} if value else set()
    if os.path.dirname(os.path.dirname(doctor.__file__)) not in entries:
        own = {os.path.dirname(os.__file__), *site.getsitepackages()}
        sys.path[:] = [path for path in sys.path if path not in entries or path in own]
