"""Diagnose an environment and this machine."""

from contextlib import ExitStack

from doctor.app.inspection import start_inspection
from doctor.app.options import IgnoreOptions, InspectOptions, Progress, RemoteOptions
from doctor.findings import Diagnosis
from doctor.snapshot.model import Snapshot


def check(
    options: InspectOptions, ignore: IgnoreOptions, progress: Progress
) -> tuple[Diagnosis, Snapshot]:
    """Return the findings, and the facts that they rest on."""
    with ExitStack() as children:
        finish = start_inspection(children, options, progress)
        # The rules are a heavy import, so the probes are started first.
        from doctor.app.ignoring import ignored_ids
        from doctor.engine.diagnose import diagnose

        ignored = ignored_ids(ignore, progress)
        snapshot = finish()
    return diagnose(snapshot, ignored), snapshot


def check_remote(
    where: RemoteOptions, options: InspectOptions, ignore: IgnoreOptions, progress: Progress
) -> tuple[Diagnosis, Snapshot]:
    """Do as `check` does, for an image, a container, a pod or another host."""
    from doctor.app.ignoring import ignored_ids
    from doctor.app.remote import inspect_remote
    from doctor.engine.diagnose import diagnose

    ignored = ignored_ids(ignore, progress)
    snapshot = inspect_remote(where, options, progress, to_share=False)
    return diagnose(snapshot, ignored), snapshot
