"""The lines that may tell why a start came no further, although none is an exception."""

import re
from collections.abc import Collection

from doctor.analysis.logs.context import MatchContext, RunText
from doctor.data.log_lines import REFUSED_REQUEST

_FAILURE_WORDS = re.compile(
    r"\N{CROSS MARK}|\b(?:[Ff]ailed|FAILED|FATAL|ERROR|[Cc]rashed|panicked|timed out)\b"
    r"|[Uu]nable to |^(?:Cannot|Could not| *assert) |\b[Ee]rror(?: \w+){0,4}: |\b[A-Z]\w+Error\b"
    r"|unexpected keyword argument|has no attribute|is not defined|must be .*, (?:but )?got "
    r"|Connection (?:aborted|refused|reset)|Server Error|is not supported|no matching manifest"
    r"|: (?:Resource temporarily|Too many open|Permission denied|No such file|exec format error)"
)
_BAD_NEWS = re.compile(
    r"(?i)error|fail|exception|fatal|not\b|n't|\bno |\bun(?:able|supported|known)|invalid|denied"
    r"|timed? ?out|only|must|please|missing|requires"
)
_LAST_LINES = 3


def last_errors(log: RunText, explained: Collection[int]) -> list[MatchContext]:
    """Those that are called errors, and requests that were refused with none answered."""
    errors = [ctx for ctx in _at_the_last_stage(log, explained) if _is_called_an_error(ctx)]
    refused = (ctx for ctx in log.where(*REFUSED_REQUEST.cues) if ctx.index not in explained)
    return errors + [ctx for ctx in refused if ctx.entry.level == "error"]


def last_unlabelled(log: RunText, explained: Collection[int]) -> list[MatchContext]:
    """Those with no level, newest first: a message may be pasted alone."""
    return [ctx for ctx in _at_the_last_stage(log, explained) if not ctx.entry.level][::-1]


def _at_the_last_stage(log: RunText, explained: Collection[int]) -> list[MatchContext]:
    last = (ctx for ctx in log if ctx.entry.stage == log.run.stage and not ctx.entry.ignored)
    return [] if log.run.finished_starting else [ctx for ctx in last if ctx.index not in explained]


def _is_called_an_error(ctx: MatchContext) -> bool:
    """Another program's output has no levels, so there its last words count."""
    is_last = ctx.index >= len(ctx.run.entries) - _LAST_LINES
    is_a_report = ctx.snapshot.log and set(ctx.snapshot.log.holds) - {"log"}
    if ctx.entry.level or ctx.run.stage or is_a_report or not is_last:
        # Some shippers call all of standard error ERROR, progress bars too.
        return ctx.entry.level == "error" and bool(_BAD_NEWS.search(ctx.entry.text, 0, 300))
    return bool(_FAILURE_WORDS.search(ctx.entry.text, 0, 300))
