"""From text as it was pasted to the rows that a program wrote.

{"log":"ValueError: no\\n","stream":"stderr","time":"2025-05-09T20:03:27Z"}
> ```text
"""

import html
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from textwrap import dedent
from typing import NamedTuple

from doctor.collect.logs.skim import Piece

# Colours, also where the escape was lost or spelt out; other terminal commands; links and titles.
_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,999}(?:\x07|\x1b\\))"
    r"|(?:\\x1b|\\u001b|\\033|\\e|\^\[|#033|[\u241b\ufffd])?\[\d[\d;]{0,16}m"
)
_FENCE = re.compile(r"[> ]{0,20}(?:(?:```+|~~~+)[\w-]{0,20} {0,9}$|</?(?:details|summary|pre)>)")
# A spreadsheet or a log viewer's export doubles the quotes, and may part the row at its commas.
_FRAME_IN_CELLS = re.compile(r'File ""([^"]{1,400})"{2,3}\W{1,5}line (\d{1,7})\W{1,5}in ([\w<>]+)')
_FIRST_ROWS, _LAST_ROWS = 10_000, 30_000
_MESSAGE_KEYS = ("log", "message", "MESSAGE", "msg", "textPayload", "line", "event")
_TRACEBACK_KEYS = ("exc_info", "exc_text", "exception", "stack_trace", "traceback")
_LEVEL_KEYS = ("level", "levelname", "severity")
_TYPED = str.maketrans("\xa0\u202f\u2018\u2019\u201c\u201d", "  ''\"\"", "\0\ufeff\u200b")


class Row(NamedTuple):
    """A row as it was shown, with its prefixes and its line number in the paste."""

    number: int
    text: str


def rows_of(pieces: Iterable[Piece]) -> tuple[list[Row], bool]:
    """Return the rows, and whether there were so many that some in the middle were left out."""
    rows = (row for piece in pieces for row in _rows_in(piece))
    first = list(islice(rows, _FIRST_ROWS))
    last = deque(rows, maxlen=_LAST_ROWS)
    return [*first, *last], len(last) == _LAST_ROWS


def _rows_in(piece: Piece) -> Iterator[Row]:
    text = _plain(piece.text)
    # Markdown marks code by indenting all of it.
    text = dedent(text) if text.lstrip("\r\n").startswith((" ", "\t")) else text
    for number, line in enumerate(text.split("\n" if "\n" in text else "\r"), piece.line):
        if line.lstrip("> ").startswith('{"'):
            yield from (Row(number, part) for part in _from_json(line))
        elif '""' in line and (frame := _FRAME_IN_CELLS.search(line)):
            lead = line[: frame.start()].lstrip('"')
            yield Row(number, lead + frame.expand(r'File "\1", line \2, in \3'))
        elif not _FENCE.match(line):
            yield from (Row(number, part) for part in line.rstrip("\r").split("\r"))


def _plain(text: str) -> str:
    if "&quot;" in text:
        # Python refuses to read a number of thousands of digits.
        text = html.unescape(re.sub(r"&(?=#\d{20})", "&amp;", text))
    text = _ESCAPES.sub("", text) if "\x1b" in text or re.search(r"\[[\d;]{1,17}m", text) else text
    return text.translate(_TYPED) if "\0" in text or not text.isascii() else text


def _from_json(line: str) -> Iterator[str]:
    try:
        record = json.loads(line.lstrip("> "))
    except (ValueError, RecursionError):
        record = {}
    texts = [record[k] for k in (*_MESSAGE_KEYS, *_TRACEBACK_KEYS) if type(record.get(k)) is str]
    levels = [(k, f"{record[k]!s:.9}") for k in _LEVEL_KEYS if type(record.get(k)) in (str, int)]
    level = next((f"[{value}] " for key, value in levels if not _names_a_stream(key, value)), "")
    for text in texts or [line]:
        for part in re.split(r"\r\n?|\n", _plain(text).rstrip("\r\n")):
            yield level + part


def _names_a_stream(key: str, level: str) -> bool:
    """Shippers call all of standard output INFO, and Google's calls all of standard error ERROR."""
    return level.upper() == "INFO" or (key, level) == ("severity", "ERROR")
