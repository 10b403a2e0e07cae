"""Of a log of any length, the parts that can bear on its failure, in bounded memory.

A short log is kept whole. Of a long one these stay: both ends, the last start of an engine, and
the blocks after it with a new error or warning. Every line is looked at, but by `str`'s own
methods and a block at a time, since a regular expression would take ten times as long.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

_WHOLE = 1 << 20
_ENDS, _KEPT_ERRORS, _MOST_SHAPES = 4, 8, 20_000
_START = ("LLM engine (v", "Initializing a")
_TRACEBACK = "Traceback (most"
_DEATHS = ("EngineDeadError", "a fatal error", "background task failed", "hit an exception")
_ERROR_WORDS = (b"rror", b"fail", b"xception", b"kill", b"fault", b"fatal", b"not ", b"abort")
_KEYWORDS = (*_ERROR_WORDS, b"warn", b"torch", b"nvidia")
_DIGITS = b"0123456789"


class Piece(NamedTuple):
    """Consecutive lines of a log."""

    line: int
    """The number of its first line."""
    text: str


class Excerpt(NamedTuple):
    """The pieces of a log that were kept, and how many lines the whole of it has."""

    pieces: list[Piece]
    lines: int
    passed_over: bool
    """Some blocks with a new error or warning had to be left out."""


_Kept = dict[int, Piece]
"""By the block's position."""


class _Run:
    """What is kept from one start of an engine to the next."""

    def __init__(self, opening: _Kept) -> None:
        self.opening = opening
        self.early: list[_Kept] = []
        self.late: deque[_Kept] = deque(maxlen=_KEPT_ERRORS)
        self.death: _Kept = {}
        self.passed_over = False
        self._shapes: set[int] = set()

    def kept(self) -> list[_Kept]:
        return [self.opening, *self.early, *self.late, self.death]

    def look_at(self, text: str, with_context: _Kept) -> bool:
        if not self._is_news(text):
            return False
        if not self.death and any(death in text for death in _DEATHS):
            self.death = with_context
        elif len(self.early) < _KEPT_ERRORS:
            self.early.append(with_context)
        else:
            self.passed_over |= len(self.late) == _KEPT_ERRORS
            self.late.append(with_context)
        return True

    def _is_news(self, text: str) -> bool:
        # A launcher may pass a traceback on at its own INFO level.
        if _TRACEBACK not in text:
            loud = [line for line in text.split("\n") if "INFO" not in line and "DEBUG" not in line]
            if len(loud) < 2:
                return bool(loud and loud[0]) and self._has_new_shape(loud[0])
            text = "\n".join(loud)
        return self._has_new_shape(text)

    def _has_new_shape(self, text: str) -> bool:
        shapes = set(text.encode(errors="replace").translate(None, _DIGITS).split(b"\n"))
        new = [shape for shape in shapes if hash(shape) not in self._shapes]
        if len(self._shapes) > _MOST_SHAPES:
            self._shapes.clear()
        self._shapes.update(map(hash, new))
        words = b"\n".join(new).lower()
        return any(word in words for word in _KEYWORDS)


def skim(blocks: Iterable[str]) -> Excerpt:
    """Read a whole log, and keep only the parts that can bear on its failure."""
    head: _Kept = {}
    tail: deque[tuple[int, Piece]] = deque(maxlen=_ENDS)
    run, earlier = _Run({}), _Run({})
    line, size, text = 1, 0, ""
    # What comes after a start or an error may hold the rest of it.
    unfinished: _Kept | None = None
    for position, text in enumerate(filter(None, blocks)):
        piece = Piece(line, text)
        line += text.count("\n") or text.count("\r")
        size += len(text)
        if size <= _WHOLE:
            head[position] = piece
        elif len(head) > _ENDS:
            head = dict(list(head.items())[:_ENDS])
        if unfinished is not None:
            unfinished[position] = piece
        with_context = dict([*list(tail)[-1:], (position, piece)])
        if all(words in text for words in _START):
            earlier, run, unfinished = run, _Run(with_context), with_context
        else:
            unfinished = with_context if run.look_at(text, with_context) else None
        tail.append((position, piece))
    kept = head | dict(tail)
    # The run before matters if the last has only just begun.
    for part in (earlier.opening, *earlier.early[:2], earlier.death, *run.kept()):
        kept |= part
    lines = line - text.endswith(("\n", "\r"))
    return Excerpt(_joined(kept), lines, run.passed_over and size > _WHOLE)


def _joined(kept: _Kept) -> list[Piece]:
    pieces: list[Piece] = []
    for position, piece in sorted(kept.items()):
        if position - 1 in kept:
            pieces[-1] = Piece(pieces[-1].line, pieces[-1].text + piece.text)
        else:
            pieces.append(piece)
    return pieces
