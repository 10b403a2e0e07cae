"""Paragraphs, labelled rows and commands, laid out for a terminal or a pipe."""

import textwrap

from doctor.remedies.instructions import Instructions
from doctor.report import shell
from doctor.report.screen import Span
from doctor.text import printable

BOLD, DIM, COMMAND = "bold", "dim", "cyan"
_LABEL_WIDTH = 14


class Page:
    """Styled text, wrapped to a width. A path or a symbol is never broken across lines."""

    def __init__(self, width: int) -> None:
        self._width = width
        self.spans: list[Span] = []

    def blank(self) -> None:
        self.spans.append(("\n", None))

    def paragraph(
        self, text: str, style: str | None = None, lead: str = "", lead_style: str | None = None
    ) -> None:
        width = self._width - len(lead)
        lines = textwrap.wrap(
            printable(text), width, break_long_words=False, break_on_hyphens=False
        )
        for position, line in enumerate(lines):
            start = (" " * len(lead), None) if position else (lead, lead_style)
            self.spans += [start, (line, style), ("\n", None)]

    def row(self, label: str, value: str) -> None:
        self.paragraph(value, lead=label.ljust(_LABEL_WIDTH), lead_style=DIM)

    def verbatim(self, line: str, style: str | None = COMMAND) -> None:
        self.spans += [("    ", None), (printable(line), style), ("\n", None)]

    def command(self, words: list[str], style: str = COMMAND) -> None:
        for line in shell.folded(words, self._width - 5):
            self.verbatim(line, style)

    def remedy(self, remedy: Instructions, lead: str = "  Fix: ") -> None:
        self.paragraph(remedy.summary, lead=lead, lead_style=BOLD)
        for step in shell.steps(remedy):
            self.command(step)
        for change in shell.changes(remedy):
            self.paragraph(change, COMMAND, lead="    ")
        if remedy.undo:
            self.paragraph("To undo:", DIM, lead="  ")
        for command in remedy.undo:
            self.command(shell.words(command), DIM)
