"""Failures of `--deep` that may come from the doctor's own limits, and not from the environment."""

import os
import re
import resource
from collections.abc import Sequence

from doctor.snapshot.trials import Trial

_LOADED = re.compile(r"\.(?:py|so(?:\.[\d.]+)?)$")


def why_inconclusive(import_path: Sequence[str], trial: Trial) -> str | None:
    """Return what may have made this step fail on a sound environment, if anything."""
    error = " ".join(trial.detail)
    if trial.outcome == "wrong" or "undefined symbol" in error:
        return None
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    # A lack of memory takes every form: an exception of any kind, an abort, a hang.
    if limit != resource.RLIM_INFINITY and "No module named" not in error:
        return f"ulimit -v allows only {limit / 1e9:.1f} GB"
    if trial.kind in ("import", "extension", "rehearsal") and (path := _unreadable(import_path)):
        return f"this user may not read {path}"
    return None


def _unreadable(import_path: Sequence[str]) -> str | None:
    """Python takes a closed folder for an empty package, so the error need not name it."""
    for site in (folder for folder in import_path if folder.endswith("-packages")):
        for parent, folders, files in os.walk(site):
            folders[:] = [name for name in folders if name != "__pycache__"]
            modes = dict.fromkeys(folders, os.R_OK | os.X_OK)
            modes |= dict.fromkeys(filter(_LOADED.search, files), os.R_OK)
            for name, mode in modes.items():
                if os.path.exists(path := f"{parent}/{name}") and not os.access(path, mode):
                    return path
    return None
