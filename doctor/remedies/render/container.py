"""Render a remedy for a running container, where any change is lost at its next start."""

from msgspec.structs import replace

from doctor.remedies.actions import Install, Remedy, Run, UpdateDriver
from doctor.remedies.instructions import Instructions
from doctor.remedies.render.shell import render
from doctor.snapshot.model import Snapshot


def render_for_container(remedy: Remedy, snapshot: Snapshot, *, incompatible: bool) -> Instructions:
    """`incompatible` says that the image was built for another driver, GPU or glibc."""
    on_host = render(remedy, snapshot, in_an_image=True)
    installs = on_host.commands and any(isinstance(action, Install) for action in remedy.actions)
    # `fix` is not in an image, and on the host it would change another environment.
    needs_fix = snapshot.remote and any("fix" in command[1:2] for command in on_host.commands)
    if installs and (incompatible or needs_fix):
        build = Run(("vllm-doctor", "docker", "--target", "auto", "--build"))
        updates = [
            replace(a, alternative=True) for a in remedy.actions if isinstance(a, UpdateDriver)
        ]
        summary = "On the host, make an image that suits this machine"
        return render(Remedy(summary, [build, *updates]), snapshot)
    if installs:
        return replace(on_host, summary=f"{on_host.summary}, in the image's Dockerfile", undo=())
    if remedy.env and not on_host.commands:
        settings = (f"with {n}={v}" if v else f"without {n}" for n, v in remedy.env.items())
        summary = f"{on_host.summary}: start the container {' and '.join(settings)}"
        return replace(on_host, summary=summary, env={})
    return on_host
