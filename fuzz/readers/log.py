"""The readers of pasted text, and on through `explain`'s rules and reports."""

import gzip
import io
import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from random import Random

from doctor.collect.logs.paste import read_paste
from doctor.collect.logs.source import NotText, blocks
from doctor.engine.catalog import INFERENCES, SIGNATURES
from doctor.engine.logs import combine  # noqa: F401  (now, so as to be instrumented)
from doctor.repair.stacks.published import as_published
from fuzz.reports import judge_and_report
from tests.causes import test_signatures as test_causes
from tests.cli import test_explain as test_command
from tests.collect.logs import test_forms
from tests.engine.logs import test_outcome
from tests.engine.logs import test_paste as test_reports
from tests.support.logs import HEALTHY, raised, start

MAX_SIZE, _USUAL_SIZE = 1 << 15, 3000

_TEXTS: list[str] = [
    *(cause[1] for cause in (*test_causes.CAUSES, *test_causes.WARNINGS)),
    *test_causes.LOOK_ALIKES,
    *test_command.WITH_A_SECRET,
    *test_reports.LISTS.values(),
    *(test_reports.report(layout, gpus=2) for layout in ("old", "new")),
    test_reports.report("new", driver="470.82.01", works=False) + "CUDA_VISIBLE_DEVICES=0,3\n",
    test_reports.SMI + test_reports.TOPOLOGY,
    test_forms.LOG,
    test_forms.notebook({"text": test_forms.LOG}),
    "╭─ Traceback (most recent call last) ─╮\n│ /a/b.py:7 in f │\n│ │\n│ ❱ 7 f() │\nKeyError: 1",
    *(raised(i.example, i.example_frame or "main") for i in INFERENCES),
    *(signature.example for signature in (*SIGNATURES, *INFERENCES)),
    *test_outcome.FAILURES,
    HEALTHY,
    start(max_model_len=8192, tensor_parallel_size=2),
]
_CUES = sorted({cue for signature in SIGNATURES for cue in signature.cues})
_NUMBERS = ("0", "0.0", "-1", "1.", "1.2.3", "1,0", "1e999", "nan", "", "9" * 30, "9" * 400)
_ODD_NUMBERS = (*_NUMBERS, "9" * 5000, "\N{SUPERSCRIPT TWO}", "\N{ARABIC-INDIC DIGIT THREE}")
_SIGNS = (*" \t\r\n\0\"'`\\/.:,=-()[]{}", "\x1b[31m", "\\ud800", "&quot;", "://", "_Z", "\u2028")


def seeds(folder: Path) -> Iterator[bytes]:
    yield from (text.encode() for text in _TEXTS)
    yield from (test_forms.LOG.encode("utf-16"), gzip.compress(test_forms.LOG.encode(), mtime=0))


def exercise(data: bytes) -> None:
    try:
        snapshot = read_paste(blocks(io.BufferedReader(io.BytesIO(data))))
    except NotText:
        return
    judge_and_report(as_published(snapshot))


def mutate(data: bytes, random: Random) -> bytes:
    text = data.decode(errors="replace") or " "
    # Long texts are slow, so they are tried once and not built upon.
    at = random.randint(0, max(len(text) - _USUAL_SIZE, 0))
    text = text[at : at + _USUAL_SIZE]
    for _ in range(random.randint(1, 3)):
        change = random.choice((_splice, _splice, _number, _number, _word, _repeat, _lines))
        text = change(text, random)[:MAX_SIZE] or " "
    return text.encode(errors="replace")


def _splice(text: str, random: Random) -> str:
    lines, other = text.splitlines(keepends=True), random.choice(_TEXTS)
    at = random.randint(0, len(lines))
    return "".join([*lines[:at], "\n", other, "\n", *lines[at:]])


def _number(text: str, random: Random) -> str:
    return _replace(r"\d+(?:\.\d+)?", random.choice(_ODD_NUMBERS), text, random)


def _word(text: str, random: Random) -> str:
    words = random.choice((_CUES, _SIGNS, random.choice(_TEXTS).split()))
    return _replace(r"\w+|\W", random.choice(words), text, random)


def _replace(pattern: str, new: str, text: str, random: Random) -> str:
    spans = [found.span() for found in re.finditer(pattern, text)] or [(0, 0)]
    begin, end = random.choice(spans)
    return text[:begin] + new + text[end:]


def _repeat(text: str, random: Random) -> str:
    """A long run of one piece is what makes a regular expression backtrack."""
    at = random.randrange(len(text))
    piece = random.choice((text[at : at + random.randint(1, 12)], random.choice(_SIGNS)))
    times = 20_000 // len(piece) if random.random() < 0.03 else random.choice((2, 3, 10, 100))
    return text[:at] + piece * times + text[at:]


def _lines(text: str, random: Random) -> str:
    """As a collector, a viewer or a terminal would leave them."""
    lines, prefix = text.splitlines(), random.choice(test_forms.PREFIXES)
    forms = (
        (prefix + line for line in lines),
        (json.dumps({"log": line, "level": "error"}) for line in lines),
        (part for line in lines for part in textwrap.wrap(line[:999], 80)),
        (line for line in lines if random.random() < 0.7),
        reversed(lines),
        [" ".join(lines)],
    )
    return "\n".join(random.choice(forms))
