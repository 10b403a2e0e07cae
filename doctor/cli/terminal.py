"""The terminal's width. `shutil` would tell too, and import three compressors to do it."""

import os


def columns() -> int:
    if (given := os.environ.get("COLUMNS", "")).isdecimal() and int(given[:9]) > 0:
        return int(given[:9])
    try:
        return os.get_terminal_size(1).columns or 80
    except OSError:
        return 80
