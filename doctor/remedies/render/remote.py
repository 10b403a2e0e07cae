"""Render a remedy for a place that was examined from outside.

The reader's shell is here, so each command must say where it belongs.
"""

from msgspec.structs import replace

from doctor.remedies.actions import Install, Remedy
from doctor.remedies.instructions import Instructions
from doctor.remedies.render.container import render_for_container
from doctor.remedies.render.shell import render
from doctor.snapshot.model import Snapshot


def render_for_remote(remedy: Remedy, snapshot: Snapshot, *, incompatible: bool) -> Instructions:
    """`incompatible` says that the packages were built for another driver, GPU or glibc."""
    remote = snapshot.remote
    assert remote
    if remote.is_container:
        rendered = render_for_container(remedy, snapshot, incompatible=incompatible)
        if not rendered.commands or any(isinstance(action, Install) for action in remedy.actions):
            return rendered
        is_hosts = any(command[0] in ("sudo", "nvidia-smi") for command in rendered.commands)
        where = "on its host" if is_hosts else "in the container, or in its Dockerfile"
    else:
        rendered, where = render(remedy, snapshot), f"on {remote}"
        if any(command[0] == "vllm-doctor" for command in rendered.commands):
            where += ", with the doctor installed there"
    if not (rendered.commands or rendered.env):
        return rendered
    return replace(rendered, summary=f"{rendered.summary}. Run this {where}")
