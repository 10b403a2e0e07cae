"""The terminal: pages on standard output, and progress on standard error."""

import os
import shutil
import sys
from collections.abc import Callable
from typing import TextIO

from doctor.app.options import Progress
from doctor.report.page import Page
from doctor.report.screen import Screen
from doctor.snapshot.secrets import without_credentials
from doctor.text import printable


def screen(out: TextIO) -> Screen:
    """Return a screen on `out` with the width and colours that suit it."""
    terminal, env = out.isatty(), os.environ
    styled = bool(env.get("FORCE_COLOR")) or (terminal and env.get("TERM") != "dumb")
    width = shutil.get_terminal_size().columns if terminal else 80
    return Screen(out, columns=width, styled=styled, colour=not env.get("NO_COLOR"))


def show(write: Callable[[Page], object]) -> None:
    """Have `write` fill a page, and show that on standard output."""
    display = screen(sys.stdout)
    page = Page(display.width)
    write(page)
    display.show(page.spans)
    sys.stdout.flush()


def _say(text: str, end: str = "\n") -> None:
    print(printable(without_credentials(text)), end=end, file=sys.stderr, flush=True)


PROGRESS = Progress(
    _say,
    trial_started=lambda trial: _say(f"deep: {trial.name} ... ", end=""),
    trial_ended=lambda trial: _say(f"{trial.outcome} ({trial.seconds:.1f} s)"),
)
