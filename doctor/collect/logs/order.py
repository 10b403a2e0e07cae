"""Turn a log around if it shows the newest line first, as many log viewers do."""

import re
from itertools import pairwise

from doctor.collect.logs.python_syntax import CLASS, HEADER
from doctor.collect.logs.rows import Row

_TIME = re.compile(r"(?<!\d)(\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?![\d.,Z+:]*\s*$)")
_RAISED = re.compile(rf"(?<![\w.]){CLASS}: ")
_Times = list[tuple[int, str, str]]
"""Position, day and time of day."""


def oldest_first(rows: list[Row]) -> list[Row]:
    """Return the rows in the order of time. Only the end is reversed if it alone runs backward."""
    leaning = _tracebacks_lean(rows)
    times = _times(rows)
    steps = [(a[1:] < b[1:]) - (a[1:] > b[1:]) for a, b in pairwise(times)]
    rises, falls = steps.count(1), steps.count(-1)
    if (leaning <= 0 and falls > 2 * rises) or (leaning < 0 and not rises):
        return rows[::-1]
    start = len(steps)
    while start and steps[start - 1] <= 0 and times[start - 1][1] == times[start][1]:
        start -= 1
    if steps[start:].count(-1) < 2:
        return rows
    position = times[start][0]
    if _tracebacks_lean(rows[position:]) > 0:
        return rows
    return rows[:position] + rows[position:][::-1]


def _times(rows: list[Row]) -> _Times:
    """The program's own if it has any, since a collector's may be those of a replay."""
    own: _Times = []
    collectors: _Times = []
    for position, row in enumerate(rows):
        for found in _TIME.finditer(row.text, 0, 240):
            # Only the first on a line that starts with a year is a collector's.
            leads = found.start() == 5 and row.text[4] == "-"
            (collectors if leads else own).append((position, found[1], found[2]))
    own = list({time[0]: time for time in own}.values())
    return own if len({time[1:] for time in own}) > 1 else collectors


def _tracebacks_lean(rows: list[Row]) -> int:
    """Positive if they read downward: the header, then frames, then the exception."""
    kinds = "".join(_kind(row.text) for row in rows)
    downward = kinds.count("HF") + kinds.count("FE")
    upward = kinds.count("FH") + kinds.count("EF")
    return downward - upward


def _kind(text: str) -> str:
    if '", line ' in text:
        return "" if HEADER in text else "F"
    if HEADER in text:
        return "H"
    return "E" if ("Error: " in text or "Exception: " in text) and _RAISED.search(text) else ""
