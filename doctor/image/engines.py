"""Build with docker, podman or buildah."""

import os
import platform
import shutil
import sys

from doctor.image.dockerfile import Recipe
from doctor.image.mirrors import Mirrors
from doctor.image.stack import platform_of
from doctor.process.child import NoAnswer
from doctor.process.program import Program, run
from doctor.remedies.actions import Argv
from doctor.repair.errors import RepairError

# What has to succeed, and what is wrong if it does not.
_CHECKS: dict[str, dict[Argv, str]] = {
    "docker": {
        ("info",): "its daemon cannot be reached",
        ("buildx", "version"): "it lacks the buildx plugin",
    },
    "podman": {("info",): "`podman info` fails"},
    "buildah": {("info",): "`buildah info` fails"},
}
ENGINES = tuple(_CHECKS)
_NETRC = "VLLM_DOCTOR_NETRC"
_TIMEOUT = 30


def working_engine(asked_for: str | None) -> str:
    """Return the first engine that works. A docker client often has no daemon behind it."""
    problems = []
    for engine in [asked_for] if asked_for else ENGINES:
        if not (problem := _problem(engine)):
            return engine
        problems.append(f"{engine}: {problem}")
    raise RepairError("--build needs a working docker, podman or buildah", details=problems)


def _problem(engine: str) -> str | None:
    if not shutil.which(engine):
        return "not on PATH"
    for words, problem in _CHECKS[engine].items():
        try:
            Program([engine, *words], _TIMEOUT).output()
        except NoAnswer:
            return problem
    return None


def build_command(engine: str, folder: str, image: str, recipe: Recipe, mirrors: Mirrors) -> Argv:
    """Return the command that builds the context in `folder`. It holds no secret."""
    # The OCI format has no health check. A builder in a container keeps its result unless told.
    flags = ["--load"] if engine == "docker" else ["--format=docker", "--layers"]
    if mirrors.on_loopback:
        flags.append("--network=host")
    # The lock has the wheels of one processor, and a laptop's is often another.
    if (wanted := recipe.stack.platform) != platform_of(platform.machine()):
        flags.append(f"--platform={wanted}")
    flags += [f"--build-arg={n}={v}" for n, v in (mirrors.arguments | recipe.arguments).items()]
    context = f"./{folder}" if folder.startswith("-") or ":" in folder.split("/")[0] else folder
    return (engine, "build", *flags, f"--tag={image}", context)


def build(command: Argv, netrc: str) -> None:
    """Run the build. The logins go as a secret, which enters no layer, history or command line."""
    flags = [f"--secret=id=netrc,env={_NETRC}"] if netrc else []
    flags += ["--build-arg=CA_CERT"] if os.environ.get("CA_CERT") else []
    env = {**os.environ, "DOCKER_BUILDKIT": "1", **({_NETRC: netrc} if netrc else {})}
    if run([*command[:-1], *flags, command[-1]], env, stdout=sys.stderr, stderr=None).returncode:
        raise RepairError(
            f"{command[0]} could not build the image; its reason is above",
            details=["If it is a certificate that cannot be verified, give --ca-cert FILE"],
        )
