"""The options that several use cases share, and the callbacks that report their progress.

A field has the name of its flag, so `vllm-doctor COMMAND --help` describes it.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from msgspec import Struct, convert

from doctor.data import timeouts
from doctor.snapshot.remote import Remote
from doctor.snapshot.trials import Trial

_T = TypeVar("_T")

TIMEOUT = timeouts.QUICK


class Options(Struct, frozen=True):
    """The base of every use case's options."""

    @classmethod
    def of(cls: type[_T], source: object) -> _T:
        """Take the fields from the attributes of `source`, and check their types."""
        return convert(source, cls, from_attributes=True)


class InspectOptions(Options, frozen=True):
    """Which environment to examine, and how."""

    python: str | None = None
    saved: str | None = None
    """The file of a snapshot to read instead (`--from`)."""
    pid: int | None = None
    env_file: str | None = None
    cwd: str | None = None
    expect_gpus: int | None = None
    timeout: float | None = None
    deep: bool = False


class MachineOptions(Options, frozen=True):
    """A machine to judge for, in place of this one."""

    gpu: str | None = None
    driver: str | None = None


class RemoteOptions(MachineOptions, frozen=True):
    """A place to examine, in place of this machine. The GPUs and the driver are for an image."""

    image: str | None = None
    container: str | None = None
    pod: str | None = None
    ssh: str | None = None

    @property
    def remote(self) -> Remote | None:
        # With a pod, `container` is one of its containers.
        for kind in ("image", "pod", "container", "ssh"):
            if name := getattr(self, kind):
                return Remote(kind, name)
        return None


class IgnoreOptions(Options, frozen=True):
    """Which findings to leave out of a report."""

    ignore: tuple[str, ...] = ()
    no_config: bool = False


class Progress(NamedTuple):
    """Callbacks for a line of progress, and for the start and end of each step of `--deep`."""

    say: Callable[[str], object] = lambda _: None
    trial_started: Callable[[Trial], object] = lambda _: None
    trial_ended: Callable[[Trial], object] = lambda _: None
