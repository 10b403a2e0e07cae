"""Gather the facts for saving or sharing."""

import getpass
import os
from pathlib import Path

from doctor.app.inspection import inspect, require_environment
from doctor.app.options import InspectOptions, Progress, RemoteOptions
from doctor.app.outputs import save, text_if_readable
from doctor.collect.capabilities.probes import capability_probes
from doctor.errors import DoctorError
from doctor.snapshot.model import Snapshot
from doctor.snapshot.redact import anonymize
from doctor.snapshot.store import KIND


def take_snapshot(options: InspectOptions, progress: Progress) -> Snapshot:
    """Return every fact that another command may need, without personal details."""
    snapshot = inspect(options, progress, capability_probes)
    require_environment(options, snapshot)
    if options.saved is not None:
        return snapshot
    return without_personal_details(snapshot)


def take_remote_snapshot(
    where: RemoteOptions, options: InspectOptions, progress: Progress
) -> Snapshot:
    """Do as `take_snapshot` does, for an image, a container, a pod or another host."""
    from doctor.app.remote import inspect_remote

    snapshot = inspect_remote(where, options, progress, to_share=True)
    # The far side has hidden its own details, and an image is given this host's GPUs.
    return anonymize(snapshot, home="", user="") if snapshot.is_image else snapshot


def without_personal_details(snapshot: Snapshot) -> Snapshot:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # Containers often run under a UID that has no name.
        user = ""
    return anonymize(snapshot, home=os.path.expanduser("~"), user=user)


def save_snapshot(name: str, text: str, progress: Progress) -> None:
    """Write a snapshot's text. Only an earlier snapshot is replaced without keeping a copy."""
    path = Path(name)
    if not path.parent.is_dir():
        raise DoctorError(f"cannot write {name}: there is no such folder")
    is_a_snapshot = path.is_file() and text_if_readable(path).startswith(f'{{\n "kind": "{KIND}"')
    save({path: text}, progress.say, keep_copies=not is_a_snapshot)
