"""Gather the facts for saving or sharing."""

import getpass
import os

from doctor.app.inspection import inspect, require_environment
from doctor.app.options import InspectOptions, Progress
from doctor.collect.capabilities.probes import capability_probes
from doctor.snapshot.model import Snapshot
from doctor.snapshot.redact import anonymize


def take_snapshot(options: InspectOptions, progress: Progress) -> Snapshot:
    """Return every fact that another command may need, without personal details."""
    snapshot = inspect(options, progress, capability_probes)
    require_environment(options, snapshot)
    if options.saved is not None:
        return snapshot
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # Containers often run under a UID that has no name.
        user = ""
    return anonymize(snapshot, home=os.path.expanduser("~"), user=user)
