"""The terminal: its width and colours, and showing a page on it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from doctor.report.page import Page
    from doctor.report.screen import Screen


def screen(out: TextIO) -> Screen:
    from doctor.report.screen import Screen

    terminal, env = out.isatty(), os.environ
    styled = bool(env.get("FORCE_COLOR")) or (terminal and env.get("TERM") != "dumb")
    if styled:
        import_module("rich.style")
    width = columns() if terminal else 80
    return Screen(out, columns=width, styled=styled, colour=not env.get("NO_COLOR"))


def show(write: Callable[[Page], object]) -> None:
    from doctor.report.page import Page

    display = screen(sys.stdout)
    page = Page(display.width)
    write(page)
    display.show(page.spans)
    sys.stdout.flush()


def columns() -> int:
    """`shutil` would tell too, and import three compressors to do it."""
    if (given := os.environ.get("COLUMNS", "")).isdecimal() and int(given[:9]) > 0:
        return int(given[:9])
    try:
        return os.get_terminal_size(1).columns or 80
    except OSError:
        return 80
