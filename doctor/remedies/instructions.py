"""A remedy as a report shows it."""

from msgspec import Struct

from doctor.remedies.actions import Argv


class Instructions(Struct, frozen=True):
    """The words and commands that a renderer made of a remedy. They are only printed."""

    summary: str
    commands: tuple[Argv, ...] = ()
    env: dict[str, str] = {}
    """Variables to set for the launch."""
    flags: tuple[str, ...] = ()
    """Flags to add to the launch."""
    undo: tuple[Argv, ...] = ()
    remove: tuple[str, ...] = ()
    """Flags, with their values, and stray words to take out of the launch."""
    run_flags: tuple[str, ...] = ()
    """Flags to add to `docker run`, before the image."""
