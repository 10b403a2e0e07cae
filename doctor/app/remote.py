"""Examine an image, a container, a pod or another host, by taking the doctor there."""

import json

from msgspec import to_builtins
from msgspec.structs import replace

from doctor.app.image_on_host import on_this_host
from doctor.app.machines import Description
from doctor.app.options import InspectOptions, Progress, RemoteOptions
from doctor.app.portable import one_file
from doctor.errors import DoctorError
from doctor.remote.visit import visit
from doctor.repair.errors import RepairError
from doctor.snapshot import store
from doctor.snapshot.model import Snapshot

# The probes there have deadlines of their own. This one is for a connection that stalls.
_SECONDS, _DEEP_SECONDS = 600, 3600


def inspect_remote(
    where: RemoteOptions, options: InspectOptions, progress: Progress, *, to_share: bool
) -> Snapshot:
    """Return the facts of that place. `to_share` is for a snapshot that will be saved."""
    remote, described = where.remote, Description.of(where)
    assert remote

    def archive() -> bytes:
        try:
            data = one_file(progress)
        except RepairError as error:
            raise DoctorError(" ".join([f"{error}:", *error.details])) from None
        progress.say(f"Examining {remote}")
        return data

    request = {"options": to_builtins(options), "to_share": to_share, "kind": remote.kind}
    through, answer = visit(
        remote,
        archive,
        json.dumps(request),
        python=options.python,
        container=where.container if remote.kind == "pod" else None,
        timeout=(_DEEP_SECONDS if options.deep else _SECONDS) + 10 * (options.timeout or 0),
    )
    try:
        snapshot = store.load(answer)
    except store.SnapshotError as error:
        raise DoctorError(f"cannot read the answer from {remote}: {error}") from None
    remote = replace(remote, name="" if to_share else remote.name, through=through)
    snapshot = replace(snapshot, remote=remote)
    if remote.is_container:
        runtime = "Kubernetes" if remote.kind == "pod" else through.capitalize()
        snapshot = snapshot.in_a_container(runtime)
    if remote.kind == "image":
        return on_this_host(snapshot, described, options, progress)
    return snapshot
