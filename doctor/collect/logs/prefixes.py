"""What log collectors, launchers and loggers put before a line, in any number of layers.

vllm-1  | (Worker_TP1 pid=106) ERROR 04-29 01:10:12 [multiproc_executor.py:470] Traceback
[pod/vllm-0/server] 2025-05-09T20:03:27.123Z [rank0]:   File "x.py", line 1, in f
May 09 20:03:19 node1 vllm[812]: 3: [W515 07:17:49.46 ProcessGroupNCCL.cpp:1496] Warning
"""

import re
from typing import NamedTuple

from doctor.collect.logs.rows import Row
from doctor.snapshot.log import Level

_LEVEL = r"(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL)"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_PLACE = r"[\w./-]{1,160}:\d{1,6}"
VLLM_HEADER = rf"{_LEVEL} \d\d-\d\d \d\d:\d\d:\d\d"
WORKER = r"\([^()]{0,120}?pid=\d+[^()]{0,60}\)"
# Each takes one space after it at most, since the rest is the line's indentation.
_PREFIX = re.compile(
    "|".join((
        rf"[ \t]{{0,12}}(?P<header>{_LEVEL}) \d\d-\d\d {_CLOCK}(?: (?P<place>\[?{_PLACE}\]))? ?",
        rf"[ \t]{{0,12}}(?P<worker>{WORKER}|\(raylet[^()]{{0,60}}\)) ?",
        rf"(?:\d{{4}}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{{2}} [ \d]\d )?{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
        r"(?: std(?:out|err) [FP](?!\S))?:?\s?",
        rf"(?P<glog>[IWEF])\d{{4}} {_CLOCK} +\d+ {_PLACE}\] ?",
        rf"(?:- |\| )?(?:[\w.]{{1,80}} - )?(?P<level>{_LEVEL})"
        rf"(?::[\w.]{{1,80}}:(?=\S)| +[|-] |:? +|:?\t)",
        rf"(?P<tensorflow>[IWEF]) {_PLACE}\] ?",
        r"\[(?!Errno)(?P<bracket>[^\[\]]{1,160})\](?:<std(?:out|err)>)?:? ?",
        r"(?P<container>[\w.-]{1,120}) {1,60}\| ?",
        r"(?:[\w.-]{1,64} )?(?P<service>[\w.@/-]{1,80})\[\d{1,9}\]: ?",
        r"(?P<pod>[a-z][a-z\d-]{0,60}-[a-z\d]{8,10}-[a-z\d]{5}) [a-z][a-z\d-]{0,62} ",
        r"(?P<nccl>[\w.-]{1,120}:\d+:\d+) \[\d+\] (?:\S{1,80} )?NCCL (?P<nccl_level>INFO|WARN) ",
        r"(?P<task> {0,4}\d{1,6}|[a-z][a-z.-]{0,40}\d{1,5}):(?: |$)",
        r"#\d{1,4} \d+\.\d+ ?",
        r">+ ?",
        r" {0,8}(?:[|│] ?|\+ (?=Exception Group))",
    ))
)  # fmt: skip
_LEVELS: dict[str, Level] = {
    **dict.fromkeys(("D", "I"), "info"),
    "W": "warning",
    **dict.fromkeys(("E", "C", "F"), "error"),
}
_BRACKETED_LEVEL = re.compile(rf"(?i:{_LEVEL})\b|[IWEF]\d{{0,4}} ")
_TIME = re.compile(r"\d:\d\d:\d\d|^ *\d+\.\d+$")
_REPEATS = re.compile(r" ?\[repeated \d+x across cluster\].*")
_MOST_LAYERS = 12
_OUTER_LEVEL = re.compile(
    rf"(?:(?!{_LEVEL}).){{0,80}}?((?!{VLLM_HEADER})\[?\bINFO\]?(?::| [|-])? )"
)


class Line(NamedTuple):
    """A line of a log without its prefixes, and what those prefixes said."""

    number: int
    text: str
    level: Level = ""
    unit: str = ""
    """The container, pod or service."""
    source: str = ""
    """The worker, rank or task."""
    place: str = ""
    """Where vLLM logged it. Every line of one message has the same."""


def without_shared_level(rows: list[Row]) -> list[Row]:
    """A shipper that calls every row INFO says nothing of any, and would hide the errors."""
    plain = []
    for row in rows:
        if found := _OUTER_LEVEL.match(row.text):
            plain.append(Row(row.number, row.text[: found.start(1)] + row.text[found.end(1) :]))
        elif row.text.strip() and not row.text.endswith("INFO"):
            return rows
    return plain


def has_prefix(text: str) -> bool:
    return bool(_PREFIX.match(text))


def unprefixed(outer: Line, text: str) -> Line:
    """Strip the prefixes from `text`. It inherits the number and origin of the line `outer`."""
    number, _, level, unit, source, place = outer
    position = 0
    for _ in range(_MOST_LAYERS):
        if not (found := _PREFIX.match(text, position)):
            break
        position, kind = found.end(), found.lastgroup
        word = found[kind] if kind else ""
        if kind in ("header", "place"):
            level, place = _LEVELS[found["header"][0]], found["place"] or found["header"]
        elif kind in ("level", "glog", "tensorflow", "nccl_level"):
            level = _LEVELS[word[0]]
        elif kind in ("container", "service", "pod") or word.startswith("pod/"):
            unit = unit or word
        elif kind == "bracket" and _BRACKETED_LEVEL.match(word):
            # A log viewer's [info] is only the name of the stream.
            level = level if word == "info" else _LEVELS[word[0].upper()]
        elif kind == "bracket" and re.search(r"\.py:\d+$", word):
            place = word
        elif kind and not _TIME.search(word) and word not in source:
            source = f"{source} {word.strip('() ')}".lstrip()
    text = text[position:].rstrip()
    if "[repeated " in text:
        text = _REPEATS.sub("", text)
    return Line(number, text, level, unit, source, place)
