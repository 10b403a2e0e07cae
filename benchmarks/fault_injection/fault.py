"""A fault: what is done, and what is therefore true of the failure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from signal import Signals
from typing import Literal

OLD, NEW = "healthy", "newest"
"""The venvs, as scripts/build-envs.sh names them."""
READY = "Application startup complete"
Step = Callable[[Path], object]
"""Makes or changes files in a folder."""


@dataclass(frozen=True)
class Install:
    """A run of uv or pip for an empty venv."""

    command: str
    on_loopback: bool = False
    """It is cut off from the network, beside an index at 127.0.0.1:8000 that has no files."""


@dataclass(frozen=True)
class Serve:
    """A run of `vllm serve model`, in a folder where `model` is a sound checkpoint at first."""

    flags: str = ""
    files: Sequence[Step] = ()
    packages: Step | None = None
    """Changes a copy of the venv."""
    rig: str | None = "8xh100"
    """The simulated machine. With None, vLLM runs on the processor, and so gets further."""
    variables: Mapping[str, str] = field(default_factory=dict)
    before: str = ""
    """A shell command that is run first, and whose output is dropped."""
    cue: str = READY
    """When the log has this, the requests are sent, and then the signal."""
    requests: Sequence[Mapping[str, object]] = ()
    signal: Signals | None = None
    """With none, the launch is cut short at the cue."""
    target: Literal["server", "engine"] = "server"


@dataclass(frozen=True)
class Fault:
    """With no `ids` it is a healthy control. Where answers are alike in truth, each is listed."""

    name: str
    env: str
    run: Install | Serve
    evidence: str
    """A pattern that the output has if the run went the way of the fault, and not another."""
    ids: tuple[str, ...] = ()
    stages: tuple[str | None, ...] = ()
    owners: tuple[str | None, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.env}-{self.name}"


def fault(
    name: str, env: str, run: Install | Serve, evidence: str, *, ids: str, stage: str, owner: str
) -> Fault:
    """Each truth is written as `a|b`, with `none` for null."""

    def choices(text: str) -> tuple[str | None, ...]:
        return tuple(None if word == "none" else word for word in text.split("|"))

    return Fault(name, env, run, evidence, tuple(ids.split("|")), choices(stage), choices(owner))
