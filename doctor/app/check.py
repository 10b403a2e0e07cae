"""Diagnose an environment and this machine."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from doctor.app.inspection import start_inspection
from doctor.app.options import IgnoreOptions, InspectOptions, Progress, RemoteOptions
from doctor.snapshot.model import Snapshot

if TYPE_CHECKING:
    from doctor.findings import Diagnosis


def check(
    options: InspectOptions, ignore: IgnoreOptions, progress: Progress
) -> tuple[Diagnosis, Snapshot]:
    """Return the findings, and the facts that they rest on."""
    with ExitStack() as children:
        finish = start_inspection(children, options, progress)
        # The rules are a heavy import, so the probes are started first.
        from doctor.app.ignoring import ignored_ids
        from doctor.engine.areas import plain_check_rules
        from doctor.engine.diagnose import diagnose

        plain_check_rules()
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
