"""What `fix`, `lock`, `docker` and `targets` share: the stack asked for, and the indexes."""

import os
from functools import cache, partial
from pathlib import Path

from doctor.analysis.launch.model_config import ModelConfig
from doctor.analysis.stacks.compatibility import without_display_cards
from doctor.analysis.stacks.machine import machine_of
from doctor.analysis.stacks.model_needs import ModelNeeds, needs_of
from doctor.app.inspection import context_of
from doctor.app.options import TIMEOUT, InspectOptions, Progress
from doctor.collect.model.find import ModelRequest, read_model
from doctor.repair.errors import RepairError
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.locks.sources import is_local, read_sources
from doctor.repair.locks.uv import Uv
from doctor.repair.plan import StackRequest
from doctor.repair.stack_steps import SelectedStack
from doctor.repair.stacks.pythons import Pythons, examined_python
from doctor.repair.stacks.vllm_index import VllmIndex
from doctor.report.chosen import chosen_rows
from doctor.snapshot.model import Snapshot
from doctor.snapshot.secrets import without_credentials


class StackOptions(InspectOptions, frozen=True):
    """Which stack of packages is wanted, and where packages come from."""

    target: str | None = None
    vllm: str | None = None
    lock: str | None = None
    python_version: str | None = None
    find_links: tuple[str, ...] = ()
    offline: bool = False
    vllm_index: str | None = None
    dest: str | None = None
    """Where `fix` is to build the venv. The other use cases build none."""
    packages: tuple[str, ...] = ()
    """Further requirements to lock and install (`--with`)."""
    model: str | None = None
    allow_source: tuple[str, ...] = ()
    cuda_compat: bool = False

    def request(self, *, force: bool, installing: bool = False) -> StackRequest:
        """A named stack that is not to be installed may well be for another machine."""
        request = StackRequest(self.target, self.vllm, self.lock, self.python_version)
        return request._replace(
            force=force if installing else request.names_a_stack,
            despite_faults=force,
            packages=self.packages,
            cuda_compat=self.cuda_compat,
        )


def model_needs(options: StackOptions, progress: Progress) -> ModelNeeds | None:
    """Read the configuration of the model that `--model` names. Raises `RepairError`."""
    if (name := options.model) is None:
        return None
    context = context_of(options)
    if options.offline:
        context = context._replace(env={**context.env, "HF_HUB_OFFLINE": "1"})
    path = context.absolute(os.path.expanduser(name))
    if not (os.path.exists(path) or name.startswith(("/", ".", "~"))):
        progress.say(f"Reading {name}'s configuration, from the cache or else from the model hub")
    found = read_model(
        ModelRequest(name, path, config_only=True), context, options.timeout or TIMEOUT
    )
    if needs := found.value and needs_of(ModelConfig(found.value.config)):
        return needs
    trouble = found.value.trouble if found.value else None
    reason = "; ".join(trouble.details) if trouble else found.reason or "it names no architecture"
    raise RepairError(f"the configuration of {name} cannot be read: {reason}")


def lock_builder(
    command: str,
    options: StackOptions,
    snapshot: Snapshot,
    progress: Progress,
    project: Path | None = None,
) -> LockBuilder:
    """Return a builder for this machine. What it suggests instead starts with `command`.

    The settings of uv are those in the folder `project`, or else in the working directory.
    """
    target, installing = snapshot.target.value, command == "fix"
    venv = target.environment if target else None
    links = [link if "://" in link else os.path.abspath(link) for link in options.find_links]
    sources = read_sources(os.environ, str(project or os.getcwd()), venv, links, options.offline)
    sources = sources._replace(announce=cache(partial(_announce, progress)))
    if project:
        sources = sources._replace(env={**sources.env, "UV_WORKING_DIR": str(project)})
    uv, machine = Uv(sources), without_display_cards(machine_of(snapshot))
    pythons = Pythons(uv, examined_python(snapshot), options.python_version, installing)
    address = options.vllm_index or os.environ.get("VLLM_DOCTOR_VLLM_INDEX")
    index = VllmIndex(address, sources, machine.architecture, progress.say)
    repeated = {
        "--python": options.python,
        "--from": options.saved,
        "--dest": options.dest,
        "--python-version": options.python_version,
        "--model": options.model,
    }
    flags = (word for flag, value in repeated.items() if value for word in (flag, value))
    again = ("vllm-doctor", command, *flags)
    return LockBuilder(
        uv, machine, pythons, index, progress.say, again, installing, options.allow_source
    )


def say_what_was_chosen(
    chosen: SelectedStack, builder: LockBuilder, options: StackOptions, snapshot: Snapshot
) -> None:
    lock = chosen.lock.for_python(chosen.python.version, builder.machine.architecture)
    for label, value in chosen_rows(lock.versions, options.packages, snapshot.taken_at):
        builder.say(f"  {label} {value}")
    for line in (*chosen.warnings, *lock.notes):
        builder.say(line)


def _announce(progress: Progress, address: str) -> None:
    if not is_local(address):
        progress.say(f"Contacting {without_credentials(address)}, which is not your package index")
