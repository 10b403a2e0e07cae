"""One entry of a log, with everything around it that a signature may ask about."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import accumulate

from doctor.analysis.link_faults import short_path
from doctor.analysis.packages import installed_if_known
from doctor.snapshot.log import Entry, Frame, LogRun
from doctor.snapshot.model import Snapshot

_FOLLOWING, _LONGEST_QUOTE, _LEAST_OF_A_CUE = 4, 600, 14
_MOST_FRAMES, _LONGEST_CHAIN = 1000, 200
_NOT_COMPARED = str.maketrans('`"', "''", " \\")


def normalize_text(text: str) -> str:
    """Text as cues are compared with it: without case, spaces and kinds of quotes, which
    wrapping, Markdown and releases change.
    """
    return text.lower().translate(_NOT_COMPARED)


_cue = cache(normalize_text)


class RunText:
    """One start of vLLM as a single string, so that a cue is found even across a broken line."""

    def __init__(self, run: LogRun, snapshot: Snapshot) -> None:
        self.run, self.snapshot = run, snapshot
        self.parts = [normalize_text(_said(entry)) for entry in run.entries]
        self._whole = "".join(self.parts)
        self._starts = list(accumulate(map(len, self.parts), initial=0))

    def __iter__(self) -> Iterator[MatchContext]:
        return (MatchContext(self, index) for index in range(len(self.parts)))

    def has(self, *cues: str) -> bool:
        """Whether any entry holds one of the cues."""
        return any(_cue(cue) in self._whole for cue in cues)

    def where(self, *cues: str) -> Iterator[MatchContext]:
        """For each cue in turn, the entries in which it begins."""
        return (ctx for cue in cues for ctx in self._where(cue))

    def _where(self, cue: str) -> Iterator[MatchContext]:
        whole, cue, position = self._whole, _cue(cue), 0
        while (position := whole.find(cue, position)) >= 0:
            index = bisect_right(self._starts, position) - 1
            yield MatchContext(self, index)
            position = self._starts[index + 1]
        # A paste that stops within the cue counts, if it has most of it.
        start = whole.rfind(cue[: max(_LEAST_OF_A_CUE, len(cue) * 3 // 4)], 1 - len(cue))
        if start >= 0 and cue.startswith(whole[start:]):
            yield MatchContext(self, bisect_right(self._starts, start) - 1)

    def find(self, pattern: str, *cues: str) -> str | None:
        """The first group of `pattern`, where a cue first stands with it."""
        return next(filter(None, (ctx.find(pattern) for ctx in self.where(*cues))), None)

    @cached_property
    def frames(self) -> list[Frame]:
        frames = list(dict.fromkeys(frame for entry in self.run.entries for frame in entry.frames))
        del frames[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2]
        return frames


class MatchContext:
    """A log entry that a cue selected, and what a signature may ask about it."""

    def __init__(self, log: RunText, index: int) -> None:
        self.log, self.index = log, index
        self.run, self.snapshot = log.run, log.snapshot
        self.entry = log.run.entries[index]

    @cached_property
    def text(self) -> str:
        """The entry, with the lines after it that may be the rest of its message."""
        parts = [_said(self.entry)]
        for entry in self.run.entries[self.index + 1 :][:_FOLLOWING]:
            if entry.exception is not None or entry.level not in ("", self.entry.level):
                break
            parts.append(entry.text)
        # An error that is quoted in another has its quotes escaped.
        return " ".join(parts).replace("\\'", "'")

    @cached_property
    def chain(self) -> list[MatchContext]:
        """This error, and then those that were raised from it."""
        chain, later = self.entry.chain, range(self.index + 1, len(self.log.parts))[:_LONGEST_CHAIN]
        outer = (index for index in later if chain and self.run.entries[index].chain == chain)
        return [self, *(MatchContext(self.log, index) for index in outer)]

    def says(self, *cues: str) -> bool:
        """Whether this entry alone holds one of the cues."""
        return any(_cue(cue) in self.log.parts[self.index] for cue in cues)

    def has(self, *cues: str) -> bool:
        """Whether this entry, or the rest of its message, holds one of the cues."""
        text = normalize_text(self.text)
        return any(_cue(cue) in text for cue in cues)

    def find(self, pattern: str) -> str | None:
        """The first group of a regular expression in the message."""
        found = re.search(pattern, self.text)
        return found[1] if found else None

    def number(self, pattern: str) -> int | None:
        """Like `find`, as a whole number."""
        return _whole_number(self.find(pattern))

    def within(self, *words: str, innermost: int = 0) -> bool:
        """Whether a frame of the traceback holds one of the words: any, or one of the last few."""
        frames = self.entry.frames[-innermost:]
        return any(w in f"{f.path} {f.function} {f.code}" for f in frames for w in words)

    def setting(self, name: str) -> str | None:
        """An engine argument that the run logged, by its Python name."""
        return self.run.settings.get(name)

    def int_setting(self, name: str) -> int | None:
        return _whole_number(self.setting(name))

    def version_of(self, package: str) -> str | None:
        listed = installed_if_known(self.snapshot).get(package)
        logged = self.run.vllm if package == "vllm" else None
        return logged or (listed.version if listed else None)

    def with_version(self, package: str) -> str:
        """The package's name, and its version if the text gives one."""
        return f"{package} {self.version_of(package) or ''}".rstrip()

    @property
    def was_followed_by_work(self) -> bool:
        """Whether the server answered a request after this entry."""
        return self.entry.line < self.run.last_work

    @property
    def this_vllm(self) -> str:
        version = self.version_of("vllm")
        return f"vLLM {version}" if version else "this vLLM"

    @property
    def quote(self) -> str:
        """The entry as a line of evidence."""
        entry, text = self.entry, _said(self.entry)
        if entry.exception == "":
            text = f"a traceback ends before its error{f', at `{text}`' if text else ''}"
        text = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
        times = f" ({entry.count:,} times)" if entry.count > 1 else ""
        return f"Line {entry.line}{times}: {text}" if entry.line else text

    @property
    def place(self) -> tuple[str, ...]:
        """A line of evidence on where the error was raised, and in which worker."""
        if not (self.entry.frames and self.entry.frames[-1].number):
            return ()
        frame, source = self.entry.frames[-1], self.entry.source
        if self.entry.exception == "ValidationError":
            # pydantic leaves out the frames of the validator that raised.
            return ()
        path = short_path(frame.path)
        function = f", in {frame.function}" if frame.function else ""
        return (f"Raised at {path}:{frame.number}{function}{f' ({source})' if source else ''}",)


def _whole_number(digits: str | None) -> int | None:
    return int(digits) if digits and digits.isdecimal() and len(digits) < 16 else None


def _said(entry: Entry) -> str:
    """A bare `assert` has no message, so its code stands in for one."""
    code = entry.frames[-1].code if entry.frames else ""
    is_bare = entry.exception and entry.text.rstrip(":").endswith(entry.exception)
    return f"{entry.text}, from `{code}`" if is_bare and code and code != entry.text else entry.text
