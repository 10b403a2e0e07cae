"""The commands that start a shell in a remote place, with our standard input as its own.

Sources: `docker run` and `docker exec` in Docker's CLI reference, podman-run(1), podman-exec(1),
`kubectl exec` in Kubernetes' reference, and ssh(1).
"""

import shlex
import shutil

from doctor.errors import DoctorError
from doctor.snapshot.remote import Remote

# The script comes as the input's first line, so that no login shell has to quote it.
_SHELL = ("sh", "-c", 'read -r line && eval "$line"')
# Without this, an engine whose default runtime is NVIDIA's may refuse the image.
NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "void"}
_ENGINES = ("docker", "podman")
_PROGRAMS_OF = {"image": _ENGINES, "container": _ENGINES, "pod": ("kubectl",), "ssh": ("ssh",)}


def routes(remote: Remote, container: str | None = None) -> list[list[str]]:
    """Return a command for each program that may reach it. `container` is one in a pod."""
    programs = _PROGRAMS_OF[remote.kind]
    if not (installed := [program for program in programs if shutil.which(program)]):
        lacking = "neither is" if len(programs) > 1 else "it is not"
        raise DoctorError(f"--{remote.kind} needs {' or '.join(programs)}, and {lacking} on PATH")
    return [[program, *_arguments(remote, container)] for program in installed]


def _arguments(remote: Remote, container: str | None) -> list[str]:
    match remote.kind:
        case "image":
            # A pull would leave 10 GB behind.
            flags = ["--rm", "-i", "--network=none", "--pull=never", f"--entrypoint={_SHELL[0]}"]
            flags += [f"--env={name}={value}" for name, value in NO_GPUS.items()]
            return ["run", *flags, remote.name, *_SHELL[1:]]
        case "container":
            return ["exec", "-i", remote.name, *_SHELL]
        case "pod":
            # `kubectl get -o name` prints pod/NAME.
            *namespace, pod = remote.name.split("/")
            flags = [word for name in namespace if name != "pod" for word in ("-n", name)]
            flags += ["-c", container] if container else []
            return ["exec", "-i", *flags, pod, "--", *_SHELL]
        case "ssh":
            return ["-T", remote.name, shlex.join(_SHELL)]
