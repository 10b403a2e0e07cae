"""Get the snapshot that a use case works on, from this machine or from a file."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from doctor.app.options import TIMEOUT, InspectOptions, Progress
from doctor.collect.gather import ExtraProbes, start_gathering
from doctor.collect.runtime.context import Context
from doctor.collect.runtime.sources import launch_context
from doctor.errors import DoctorError
from doctor.snapshot.fact import failed, known, unknown
from doctor.snapshot.machine import Host
from doctor.snapshot.model import Snapshot


def inspect(
    options: InspectOptions, progress: Progress, extra: ExtraProbes | None = None
) -> Snapshot:
    """Return the snapshot that `options` describe."""
    with ExitStack() as children:
        return start_inspection(children, options, progress, extra)()


def start_inspection(
    children: ExitStack,
    options: InspectOptions,
    progress: Progress,
    extra: ExtraProbes | None = None,
    context: Context | None = None,
    *,
    rehearse: bool = True,
) -> Callable[[], Snapshot]:
    """Start the probes, and return a function that waits for the snapshot.

    `context` replaces the one that `options` describe. With `rehearse`, `--deep` rehearses a tiny
    model too. See `start_gathering` for the rest.
    """

    def expecting(snapshot: Snapshot) -> Snapshot:
        count = options.expect_gpus
        return snapshot if count is None else replace(snapshot, expected_gpus=count)

    if options.saved is not None:
        from doctor.app.inputs import load_snapshot

        saved = load_snapshot(options.saved)
        return lambda: expecting(saved)
    if sys.platform != "linux":
        return _other_platform
    context, timeout = context or context_of(options), options.timeout or TIMEOUT
    finish = start_gathering(children, options.python, context, timeout, progress.say, extra)
    if not options.deep:
        return lambda: expecting(finish())
    from doctor.app.deep import with_trials
    from doctor.app.rehearsal import with_tiny_rehearsal

    def deeply() -> Snapshot:
        snapshot = with_trials(expecting(finish()), context, timeout, progress)
        return with_tiny_rehearsal(snapshot, context, timeout, progress) if rehearse else snapshot

    return deeply


def context_of(options: InspectOptions) -> Context:
    """Return the directory and variables that vLLM would be started with."""
    return launch_context(options.pid, options.env_file, options.cwd)


def require_environment(options: InspectOptions, snapshot: Snapshot) -> None:
    """Raise `DoctorError` if no environment was found to examine.

    A report is written before this is called, since what it says of the machine still stands.
    """
    if options.saved is None and snapshot.target.failed:
        raise DoctorError(snapshot.target.reason)


def _other_platform() -> Snapshot:
    reason = "only Linux and WSL can be examined; --from reads a snapshot anywhere"
    name = {"win32": "Windows", "darwin": "macOS"}.get(sys.platform, sys.platform)
    facts: dict[str, Any] = dict.fromkeys(Snapshot().facts(), unknown(f"this is {name}"))
    facts |= {"target": failed(reason), "host": known(Host(name, platform=sys.platform))}
    return Snapshot(**facts)
