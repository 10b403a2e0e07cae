"""What `fix` asks of the files that an environment is installed from."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from doctor.remedies.instructions import Instructions
from doctor.repair.locks.lock import Pin
from doctor.repair.locks.wishes import Bound, Wishes
from doctor.repair.plan import FileEdit


class StackChange(NamedTuple):
    """The stack that an environment will have, as its files have to describe it."""

    versions: Mapping[str, str]
    """Of every package of the environment."""
    stack: frozenset[str]
    """vLLM, what was added to it, and what those require."""
    moved: frozenset[str]
    """Those that are new, or get another version."""
    obsolete: frozenset[str]
    """Those that only the old stack required, and that go with it."""
    unwanted: frozenset[str]
    """Those that go since they are the cause of a finding."""
    bounds: tuple[Bound, ...]
    """What no metadata says, and what a later install has to keep to."""
    added: tuple[str, ...]
    """The requirements of `--with`."""
    pin: Callable[[str], Pin]
    """Gives a package's hashes, and its address if it has one."""
    markers: dict[str, str]
    python: str
    """An interpreter of the environment's version, or that version."""


class HomePlan(NamedTuple):
    """What makes a change last. The store applies the edits and undoes them, with the packages."""

    edits: tuple[FileEdit, ...] = ()
    notes: tuple[str, ...] = ()
    by_hand: tuple[Instructions, ...] = ()


class Home(Protocol):
    """A project, or requirements files."""

    def python(self, present: str | None) -> str | None:
        """Return the Python version that its tool would put back, if it has a say in that."""

    def wishes(self, markers: dict[str, str]) -> Wishes:
        """Return the ranges and versions that its files name."""

    def plan(self, change: StackChange) -> HomePlan:
        """Work out the smallest edits, verify them with uv, and write nothing."""
