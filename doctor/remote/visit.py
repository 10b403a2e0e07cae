"""Send the one file, run it there, and bring its answer back."""

import re
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path

from doctor.errors import DoctorError
from doctor.remote.routes import routes
from doctor.snapshot.remote import Remote

_SCRIPT = Path(__file__).with_name("start.sh")
_ARRIVED = "vllm-doctor has arrived"
# It runs the file from memory, so the file itself is never written there. It reads by length,
# since not every proxy before a daemon passes on the end of the input.
_PROGRAM = """\
import io, sys, zipfile
archive = io.BytesIO(sys.stdin.buffer.read(%d))
main = {"__name__": "main"}
exec(zipfile.ZipFile(archive).read("__main__.py"), main)
main["run"](archive, "doctor.cli.far_side")
"""
# In the words of docker, podman and kubectl.
_STOPPED = r"is (?:not running|paused|restarting)|state improper|completed pod|container not found"
_NO_SHELL = r"""["'`]sh["'`].*(?:not found|no such file)|\bsh: (?:command )?not found"""
_NOT_THERE = {
    r"no such image|image not known": "has no such image; pull it first",
    r"no such container|no container with name": "has no such container",
}
_WHEN_STOPPED = {
    "container": "examine its image with --image, or pipe its log into `vllm-doctor explain`",
    "pod": "examine its image with --image, or pipe `kubectl logs --previous` into "
    "`vllm-doctor explain`",
}


def visit(
    remote: Remote,
    archive: Callable[[], bytes],
    request: str,
    *,
    python: str | None,
    container: str | None,
    timeout: float,
) -> tuple[str, bytes]:
    """Return the program that reached the place, and what the doctor there made of `request`.

    `python` is tried first to run it. `container` is one in a pod. Raises `DoctorError`.
    """
    commands = routes(remote, container)
    data = archive()
    sent = _as_one_line(_SCRIPT.read_text(), [python or "", _PROGRAM % len(data), request]) + data
    refusals = {}
    for command in commands:
        try:
            done = subprocess.run(command, input=sent, capture_output=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise _cannot(remote, f"{command[0]} gave no answer within {timeout:g} s") from None
        said = done.stderr.decode(errors="replace")
        if done.returncode == 0 and _ARRIVED in said:
            return command[0], done.stdout
        if _ARRIVED in said:
            raise _cannot(remote, _why_it_failed(said.partition(_ARRIVED)[2], done.returncode))
        # Docker writes some errors of `exec` to standard output.
        refusals[command[0]] = said.strip() or done.stdout[-1000:].decode(errors="replace").strip()
    raise _cannot(remote, _why_refused(remote, refusals))


def _as_one_line(script: str, arguments: list[str]) -> bytes:
    """`printf %b` gives the line breaks back."""
    text = f"set -- {shlex.join(arguments)}\n{script}".replace("\\", "\\\\").replace("\n", "\\n")
    return f'eval "$(printf %b {shlex.quote(text)})"\n'.encode(errors="surrogateescape")


def _why_it_failed(said: str, status: int) -> str:
    if own := re.findall(r"(?m)^vllm-doctor: (.*)", said):
        return str(own[-1])
    if status == 137:
        return "the doctor was killed there, as happens at a memory limit or when a container stops"
    return f"the doctor ended there with status {status}: {_last_line(said)}"


def _why_refused(remote: Remote, refusals: dict[str, str]) -> str:
    """One engine may lack the container while the other, which has it, cannot be reached."""
    reasons = []
    for program, said in refusals.items():
        if re.search(_STOPPED, said, re.I) and remote.kind in _WHEN_STOPPED:
            return f"it is not running; {_WHEN_STOPPED[remote.kind]}"
        if re.search(_NO_SHELL, said, re.I):
            return "it has no shell (sh), which the doctor needs to find its Python"
        known = (words for pattern, words in _NOT_THERE.items() if re.search(pattern, said, re.I))
        own_words = f"says: {_last_line(said).removeprefix(f'{program}: ').rstrip('.')}"
        reasons.append(f"{program} {next(known, own_words)}")
    return ". ".join(reasons)


def _last_line(text: str) -> str:
    # Docker and kubectl end a usage error with a pointer to their help.
    lines = [line.strip() for line in text.splitlines() if line.strip() and "--help" not in line]
    return lines[-1][:300] if lines else "no message"


def _cannot(remote: Remote, reason: str) -> DoctorError:
    return DoctorError(f"cannot examine {remote}: {reason}")
