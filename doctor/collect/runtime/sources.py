"""Put together the context that `--pid`, `--env-file` and `--cwd` describe."""

import os
from collections.abc import Mapping

from doctor.collect.runtime.context import Context, is_relevant
from doctor.collect.runtime.pid import context_of
from doctor.data.libraries import LIBCUDA, LIBNVML
from doctor.errors import DoctorError

# A file seldom sets these, and without them no environment could be found.
_FIND_THE_ENVIRONMENT = ("CONDA_PREFIX", "PATH", "VIRTUAL_ENV")


def launch_context(pid: int | None, env_file: str | None, cwd: str | None) -> Context:
    """Start from the process `pid`, or else from this shell, and apply the file and directory."""
    context = Context.current() if pid is None else context_of(pid)
    if env_file is not None:
        from doctor.collect.runtime.env_file import read_env_file

        base = context.env if pid else _without_settings(context.env)
        context = context._replace(env={**base, **read_env_file(env_file, base)}, env_file=env_file)
    if cwd is not None:
        folder = os.path.realpath(os.path.expanduser(cwd))
        if not cwd or not os.path.isdir(folder):
            raise DoctorError(f"--cwd {cwd!r} is not a directory")
        context = context._replace(cwd=folder, cwd_given=True)
    return context


def _without_settings(env: Mapping[str, str]) -> dict[str, str]:
    """A service does not get what the user's shell has set for vLLM."""
    kept = {k: v for k, v in env.items() if not is_relevant(k) or k in _FIND_THE_ENVIRONMENT}
    # Where the driver is mounted belongs to the machine, as in a Kubernetes pod.
    driver = [
        folder
        for folder in env.get("LD_LIBRARY_PATH", "").split(":")
        if all(os.path.isfile(f"{folder}/{name}") for name in (LIBCUDA, LIBNVML))
    ]
    return {**kept, "LD_LIBRARY_PATH": ":".join(driver)} if driver else kept
