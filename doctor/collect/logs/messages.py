"""Lines into messages: tracebacks rebuilt and chained, with interleaved workers kept apart.

(Worker pid=1) Traceback (most recent call last):
(Worker pid=2) Traceback (most recent call last):
(Worker pid=1)   File "/srv/vllm/worker.py", line 9, in load
(Worker pid=1) KeyError: 'gate'
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count

from msgspec import Struct, structs

from doctor.analysis.logs.exits import ending_in
from doctor.collect.logs.prefixes import Line
from doctor.collect.logs.python_syntax import (
    ANY_EXCEPTION,
    CHAINING,
    CLASS,
    CURRENT_LINE,
    EXCEPTION,
    HEADER,
    frame_in,
)
from doctor.snapshot.log import Frame, Level

_LONGEST, _MOST_FRAMES, _MOST_STRAYS, _WIDEST_GAP = 1 << 15, 400, 12, 40
_AFTER_A_PREFIX = re.compile(rf"(?<=[\s\]:`])(?<!except ){CLASS}: ")
_WARNING = re.compile(
    r"(?:\S+:\d+: )?\w*Warning: |[Ww]arning: |WARNING\b|Failed to import from vllm"
)
_ALWAYS_AN_ERROR = re.compile(
    r"^(?:error: |\N{MULTIPLICATION SIGN} |terminate called|CUDA error)|NVRM: |oom[-_]kill"
    r"|OOMKilled|[Oo]ut of memory: Kill"
)
_IGNORED = ("Exception ignored", "--- Logging error ---")
_DECORATION = re.compile(r"[\s^~.+|`=*-]*$|\s*\[Previous line repeated")


class Message(Struct):
    """One message of a log, which may span lines, or one exception with its traceback."""

    first: Line
    text: str
    level: Level
    exception: str | None = None
    frames: list[Frame] = []
    chain: int = 0
    ignored: bool = False


class _Stream:
    """The lines of one process that come from one place in its code."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.traceback: Line | None = None
        """The last line of one that has not come to its exception yet."""
        self.strays = 0
        self.last: Message | None = None
        """What the next line may continue."""
        self.last_number = 0
        self.chain = 0
        self.chained = self.ignoring = False


class _Assembler:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._streams: dict[tuple[str, ...], _Stream] = defaultdict(_Stream)
        self._chains = count(1)

    def take(self, line: Line) -> None:
        stream, text = self._streams[line[3:]], line.text.strip()
        if _DECORATION.match(text):
            return
        if abs(line.number - stream.last_number) > (_WIDEST_GAP if line.place else 3):
            stream.last = None
        stream.last_number = line.number
        if HEADER in text and not text.startswith("Original"):
            self._open(stream, line)
        elif frame := frame_in(text):
            self._frame(stream, line, frame)
        elif text.startswith(CHAINING):
            stream.chained, stream.last = True, None
        elif text.endswith("(most recent call first):"):
            # Python's fault handler lists one thread after another.
            self._cut_off(stream)
            self._plain(stream, line, text)
        elif text.startswith(_IGNORED):
            stream.ignoring = True
        elif not (self._raised(stream, line, text) or self._code(stream, line, text)):
            self._plain(stream, line, text)

    def finish(self) -> list[Message]:
        for stream in self._streams.values():
            self._cut_off(stream)
        return self.messages

    def _open(self, stream: _Stream, line: Line) -> None:
        self._cut_off(stream)
        # A child's traceback, quoted in the message of its parent's exception.
        nested = stream.last and stream.last.exception and stream.last.text.endswith(":")
        stream.chained |= bool(nested)
        stream.traceback, stream.last = line, None

    def _frame(self, stream: _Stream, line: Line, found: re.Match[str]) -> None:
        path = found["path"].replace("\\", "/")
        code = "" if found.re.pattern.startswith("File") else found.string[found.end() :].strip()
        # IPython puts the class before a method.
        function = (found["name"] or "").rpartition(".")[2]
        stream.frames.append(Frame(path, int(found["number"] or 0), function, code))
        del stream.frames[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2]
        stream.traceback, stream.last, stream.strays = line, None, 0

    def _raised(self, stream: _Stream, line: Line, text: str) -> bool:
        found = EXCEPTION.match(text.strip("`"))
        if found and found["name"] == "Error":
            found = None
        if stream.frames and not found:
            if not line.text[0].isspace():
                found = ANY_EXCEPTION.match(text)
            if not found and (late := _AFTER_A_PREFIX.search(text, 0, 240)):
                found = EXCEPTION.match(text[late.start() :])
        if not found or (stream.last and line.text[0].isspace() and stream.last.exception):
            return False
        self._emit(stream, line, found.string, found["name"].rpartition(".")[2])
        return True

    def _code(self, stream: _Stream, line: Line, text: str) -> bool:
        if not stream.traceback:
            return False
        if stream.frames and (current := CURRENT_LINE.match(text)):
            number, code = int(current["number"]), current["code"]
            stream.frames[-1] = structs.replace(stream.frames[-1], number=number, code=code)
            return True
        indented = line.text[0].isspace() or text.startswith("--") or text[:1].isdigit()
        if stream.frames and not stream.frames[-1].code and (indented or _is_code(text)):
            stream.frames[-1] = structs.replace(stream.frames[-1], code=text)
            return True
        if stream.frames and indented:
            return True
        # Other output can land in the middle of a traceback.
        stream.strays += 1
        if stream.strays > _MOST_STRAYS:
            self._cut_off(stream)
        return False

    def _plain(self, stream: _Stream, line: Line, text: str) -> None:
        last = stream.last if stream.last and _continues(stream.last, line) else None
        if not last and self.messages and _is_wrapped(self.messages[-1], line):
            last = self.messages[-1]
        if last:
            if len(last.text) < _LONGEST:
                last.text += f"\n{text}"
            return
        level = "warning" if _WARNING.match(text) else _level_of(line, text)
        stream.last = Message(line, text, level)
        self.messages.append(stream.last)

    def _cut_off(self, stream: _Stream) -> None:
        if stream.traceback:
            code = stream.frames[-1].code if stream.frames else ""
            self._emit(stream, stream.traceback, code, "")
            stream.last = None

    def _emit(self, stream: _Stream, line: Line, text: str, exception: str) -> None:
        if not stream.chained:
            stream.chain = next(self._chains)
        ignored = stream.ignoring or any(f.function == "_exitfunc" for f in stream.frames[:1])
        stream.last = Message(
            line, text, line.level, exception, stream.frames, stream.chain, ignored
        )
        self.messages.append(stream.last)
        stream.frames, stream.traceback, stream.strays = [], None, 0
        stream.chained = stream.ignoring = False


def messages_of(lines: Iterable[Line]) -> Iterator[Message]:
    """Join lines into messages, keeping each process's lines apart."""
    assembler = _Assembler()
    for line in lines:
        assembler.take(line)
    return iter(assembler.finish())


def _level_of(line: Line, text: str) -> Level:
    """Only vLLM's own levels are taken at their word. A shipper's may be that of the stream."""
    if line.place or line.level not in ("info", "warning"):
        return line.level
    ending = ending_in(text)
    # A program warns of a helper's exit status that it can do without.
    has_failed = ending and (ending.signal or line.level == "info")
    return "error" if has_failed or _ALWAYS_AN_ERROR.search(text, 0, 200) else line.level


def _is_code(text: str) -> bool:
    """For a paste that lost its indentation, where a message may follow a frame as well."""
    return bool(
        re.match(r"(?:raise|return|assert|await|with|from|import)\b|[\w.\[\], ]+ = |[\w.]+\(", text)
    )


def _continues(last: Message, line: Line) -> bool:
    if line.level != last.first.level and (line.level or last.level == "info"):
        return False
    # uv indents its errors, behind this sign.
    if line.text.lstrip().startswith("\N{MULTIPLICATION SIGN} "):
        return False
    if _indent(line.text) > _indent(last.first.text):
        return True
    if last.text.endswith(":") and (last.exception or last.level == "warning"):
        return True
    return bool(last.exception and line.place) and line.number - last.first.number < 12


def _is_wrapped(last: Message, line: Line) -> bool:
    """The rest of a warning has no level of its own, and must not pass for an error."""
    is_next = 0 < line.number - last.first.number <= 2 * (last.text.count("\n") + 1)
    mid_sentence = re.search(r"[a-z,`]$", last.text[-1:]) and re.match(
        r"[a-z`][^:]{0,40}(?: |$)", line.text
    )
    is_aside = last.level in ("info", "warning") and last.exception is None
    return bool(
        is_aside and is_next and mid_sentence and not line.level and ": " not in line.text[:30]
    )


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
