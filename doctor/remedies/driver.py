"""Remedies that decide which of the driver's libraries is loaded."""

import re

from doctor.analysis.driver import copies_of, drivers_own_copy
from doctor.data.libraries import COMPATIBILITY_SWITCH
from doctor.remedies.actions import Remedy, SetEnv
from doctor.remedies.variables import with_first, without_entries
from doctor.snapshot.model import Snapshot


def prefer_drivers_own(snapshot: Snapshot, name: str) -> Remedy:
    """Change the variable through which another copy of `name` wins over the driver's."""
    copies, own = copies_of(snapshot, name), drivers_own_copy(snapshot, name)
    ahead = copies[: copies.index(own)] if own else copies[:1]
    summary = f"Let the driver's own {name} be loaded"
    if all(copy.found_by == COMPATIBILITY_SWITCH for copy in ahead):
        return Remedy(summary, [SetEnv(COMPATIBILITY_SWITCH, "")])
    if all(copy.found_by == "LD_PRELOAD" for copy in ahead):
        stem = name.removesuffix(".1")
        return without_entries(snapshot, "LD_PRELOAD", lambda entry: stem in entry, summary)
    # Any other folder may hold libraries that are needed.
    folders = {copy.folder for copy in ahead}
    if all(c.found_by == "LD_LIBRARY_PATH" and re.search("stubs|compat", c.folder) for c in ahead):
        return without_entries(snapshot, "LD_LIBRARY_PATH", folders.__contains__, summary)
    if own:
        return with_first(snapshot, "LD_PRELOAD", f"{own.folder}/{name}", summary)
    return Remedy(f"Install the driver's own {name}, and keep the loader from {ahead[0].folder}")
