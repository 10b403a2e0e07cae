"""Put line breaks back where the program had them: a terminal adds some, and a paste loses some."""

import re
from collections.abc import Iterator
from itertools import pairwise

from doctor.collect.logs.prefixes import VLLM_HEADER, WORKER, Line, has_prefix, unprefixed
from doctor.collect.logs.python_syntax import CHAINING, CLASS, EXCEPTION, HEADER
from doctor.collect.logs.rows import Row

_WIDTHS = range(40, 301)
_RECORD = re.compile(rf"(?:{WORKER} ){{0,2}}{VLLM_HEADER}|{WORKER} |\[rank\d+\]:|\bINFO: ")
_HINTS = ("pid=", "[rank", "INFO")
_STRUCTURE = "|".join(map(re.escape, (HEADER, *CHAINING))) + r'|File "[^"]{1,400}", line \d'
_IN_A_TRACEBACK = re.compile(rf"{_STRUCTURE}|(?<=\s)(?<!except )(?<!raise ){CLASS}: ")
_AN_ERROR = re.compile(
    rf"(?<=\s)(?<!: )(?<!except )(?<!raise )(?:{CLASS}|\S{{1,200}}: (?:fatal )?error): "
)
_WHOLE_FRAME = re.compile(r'\s*File "[^"]*", line \d+(?:,? in \S+)?$')
_HALF_A_FRAME = re.compile(r'(?:  File|\.py",|\.py", line(?: \d+,(?: in)?)?)$')
_OPENS_A_LINE = re.compile(rf"\s*(?:{_STRUCTURE})|\s\s|\S+==\S+$|\+[-=]|GPU \d|[\w .]+ {{2,}}\S")
# What vLLM logs of a request is its user's text, which may well be a log itself.
_REQUEST = re.compile(r"(?:Received|Added) request |Request \S+ details|Generated response ")


def unwrapped(rows: list[Row]) -> list[Row]:
    """Join the rows that a terminal wrapped. If none were, return the same list."""
    width = max((len(row.text) for row in rows), default=0)
    if width not in _WIDTHS:
        return rows
    goes_on = [not _opens_a_line(row.text) for row in rows[1:]]
    ends = [len(row.text) for row, more in zip(rows, goes_on, strict=False) if more]
    full = ends.count(width)
    anywhere = full > 1 and 2 * full > sum(end > width - 12 for end in ends)
    anywhere |= full == 1 and width % 20 == 0
    # Only wrapping between words parts a frame's line short of the edge.
    frames = sum(len(row.text) < width - 1 and _is_half_a_frame(row.text) for row in rows)
    anywhere &= not frames
    # In any text some row is the longest, so one that ends near the edge proves nothing.
    if not (anywhere or frames) and sum(_did_not_fit(a, b, width) for a, b in pairwise(rows)) < 2:
        return rows
    joined = rows[:1]
    for before, row, more in zip(rows, rows[1:], goes_on, strict=False):
        room = width - len(before.text)
        if anywhere and room == 0 and not _surely_opens_a_line(row.text):
            glue = ""
        elif (more and room <= 1) if anywhere else _did_not_fit(before, row, width):
            # A word that is longer than a row is cut all the same.
            is_cut = room == 0 and (" " not in before.text or before.text.count('"') == 1)
            glue = "" if is_cut else " "
        else:
            joined.append(row)
            continue
        if len(joined[-1].text) > 1 << 15:
            joined.append(row)
        else:
            joined[-1] = Row(joined[-1].number, joined[-1].text + glue + row.text)
    return joined if len(joined) < len(rows) else rows


def _did_not_fit(before: Row, row: Row, width: int) -> bool:
    too_long = len(before.text) + len(row.text.split(" ")[0]) >= width
    is_half = _is_half_a_frame(before.text)
    if not (is_half or (before.text and too_long)) or has_prefix(row.text):
        return False
    only_prefixes = not unprefixed(Line(0, ""), before.text).text
    return is_half or only_prefixes or not _opens_a_line(row.text)


def _is_half_a_frame(text: str) -> bool:
    return bool(_HALF_A_FRAME.search(text, max(len(text) - 30, 0)))


def _surely_opens_a_line(text: str) -> bool:
    return bool(_RECORD.match(text) or EXCEPTION.match(text) or text.startswith(("|", "+-")))


def _opens_a_line(text: str) -> bool:
    return (
        not text
        or has_prefix(text)
        or _surely_opens_a_line(text)
        or bool(_OPENS_A_LINE.match(text))
    )


def lines_of(rows: list[Row]) -> Iterator[Line]:
    """Strip each row's prefixes, and split the rows in which several lines have run together."""
    first, alone = Line(0, ""), sum(bool(row.text) for row in rows) == 1
    for row in rows:
        # A progress bar returns to the start of its line, behind the collector's prefix.
        unit = first.unit if first.number == row.number else ""
        first = unprefixed(Line(row.number, "", unit=unit), row.text)
        for line in _records(first, alone=alone):
            if _REQUEST.match(line.text):
                yield line._replace(text="Received request")
            elif _runs_together(line.text):
                text = line.text.replace('\\"', '"').replace("\\n", "\n")
                for part in text.split("\n"):
                    yield from (line._replace(text=cut) for cut in _cut(_IN_A_TRACEBACK, part))
            else:
                yield line


def _records(line: Line, *, alone: bool) -> Iterator[Line]:
    text = line.text
    if not (alone or any(word in text for word in _HINTS) or re.search(VLLM_HEADER, text)):
        yield line
        return
    head, *others = _cut(_RECORD, text)
    fresh = Line(line.number, "", unit=line.unit)
    for record in (line._replace(text=head), *(unprefixed(fresh, other) for other in others)):
        # Where line breaks were lost, an error with no prefix has joined the record before it.
        is_aside = record.level in ("info", "warning") and not _REQUEST.match(record.text)
        own, *errors = (
            _cut(_AN_ERROR, record.text) if is_aside and (others or alone) else [record.text]
        )
        yield record._replace(text=own)
        yield from (fresh._replace(text=error) for error in errors)


def _runs_together(text: str) -> bool:
    if '", line ' in text:
        return not _WHOLE_FRAME.match(text)
    return HEADER in text and text.strip() != f"{HEADER}:"


def _cut(starts: re.Pattern[str], text: str) -> list[str]:
    cuts = sorted({0, *(found.start() for found in starts.finditer(text)), len(text)})
    parts = [text[start:end].rstrip() for start, end in pairwise(cuts)]
    return [part for part in parts if part] or [""]
