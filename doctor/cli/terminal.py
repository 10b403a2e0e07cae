"""The terminal's width and colours."""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from doctor.report.screen import Screen


def screen(out: TextIO) -> Screen:
    from doctor.report.screen import Screen

    terminal, env = out.isatty(), os.environ
    styled = bool(env.get("FORCE_COLOR")) or (terminal and env.get("TERM") != "dumb")
    if styled:
        import_module("rich.style")
    width = columns() if terminal else 80
    return Screen(out, columns=width, styled=styled, colour=not env.get("NO_COLOR"))


def columns() -> int:
    """`shutil` would tell too, and import three compressors to do it."""
    if (given := os.environ.get("COLUMNS", "")).isdecimal() and int(given[:9]) > 0:
        return int(given[:9])
    try:
        return os.get_terminal_size(1).columns or 80
    except OSError:
        return 80
