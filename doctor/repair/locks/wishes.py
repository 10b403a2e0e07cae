"""What a resolution is asked to keep to, beyond the packages' own metadata."""

from collections.abc import Mapping
from typing import NamedTuple

from doctor.snapshot.packages import Distribution


class Bound(NamedTuple):
    """A constraint on one package's version."""

    name: str
    specifier: str
    effect: str = ""
    """What goes wrong if it is broken. It is empty for a mere preference."""
    required: bool = False
    is_floor: bool = False
    """It is met only by a release later than the one that it rules out."""
    is_addition: bool = False
    """No metadata asks for the package, so the resolution has to."""

    def __str__(self) -> str:
        return self.name + self.specifier


class Wishes(NamedTuple):
    """What the environment's home would have of a new stack. Each is met if it can be."""

    ranges: tuple[Bound, ...] = ()
    """From the user's own files. An addition is a package that they require."""
    pinned: Mapping[str, str] = {}
    """The versions in those files."""
    foreign: tuple[Distribution, ...] = ()
    """Installed by another package manager, such as conda."""
