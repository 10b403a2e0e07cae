"""Get the snapshot that a command works on."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from doctor.cli.errors import Refusal
from doctor.cli.streams import reading

if TYPE_CHECKING:
    from doctor.collect.runtime.context import Context
    from doctor.snapshot.model import Snapshot

TIMEOUT, DEEP_TIMEOUT = 10.0, 120.0


def examine(
    options: Namespace,
    meanwhile: Callable[[Snapshot], object] = lambda _: None,
    *,
    context: Context | None = None,
    with_offer: bool = False,
) -> Snapshot:
    if options.saved is not None:
        return _expecting(load_snapshot(options.saved), options)
    if sys.platform != "linux":
        return _other_platform()
    from doctor.collect.gather import gather

    context, timeout = context or context_of(options), options.timeout or TIMEOUT
    snapshot = gather(
        options.python, context, timeout=timeout, meanwhile=meanwhile, with_offer=with_offer
    )
    snapshot = _expecting(snapshot, options)
    if options.deep:
        from doctor.cli.deep import with_trials

        return with_trials(snapshot, context, options.timeout or DEEP_TIMEOUT)
    return snapshot


def context_of(options: Namespace) -> Context:
    from doctor.collect.runtime.context import NoContext
    from doctor.collect.runtime.sources import launch_context

    try:
        return launch_context(options.pid, options.env_file, options.cwd)
    except NoContext as error:
        raise Refusal(str(error)) from None


def refuse_if_no_environment(options: Namespace, snapshot: Snapshot) -> None:
    """`check` calls this last, since what it learnt of the machine still stands."""
    if options.saved is None and snapshot.target.failed:
        raise Refusal(snapshot.target.reason)


def _expecting(snapshot: Snapshot, options: Namespace) -> Snapshot:
    from msgspec.structs import replace

    expected = options.expect_gpus
    return snapshot if expected is None else replace(snapshot, expected_gpus=expected)


def _other_platform() -> Snapshot:
    from doctor.snapshot.fact import failed, known, unknown
    from doctor.snapshot.machine import Host
    from doctor.snapshot.model import Snapshot

    reason = "only Linux and WSL can be examined; --from reads a snapshot anywhere"
    name = {"win32": "Windows", "darwin": "macOS"}.get(sys.platform, sys.platform)
    facts: dict[str, Any] = dict.fromkeys(Snapshot().facts(), unknown(f"this is {name}"))
    facts |= {"target": failed(reason), "host": known(Host(name, platform=sys.platform))}
    return Snapshot(**facts)


def load_snapshot(path: str) -> Snapshot:
    from doctor.snapshot import store

    with reading(path, store.SnapshotError) as file:
        return store.load(file.read(store.MAX_BYTES + 1))
