"""Where the text report goes: in rich's styles to a terminal, or plain to a pipe or a file."""

from collections.abc import Sequence
from typing import TextIO

Span = tuple[str, str | None]
"""Text and its rich style."""

_MIN_WIDTH, _MAX_WIDTH = 40, 100


class Screen:
    """Writes styled text to a stream, without rich's `Console`, which is slow to import."""

    def __init__(
        self, out: TextIO, *, columns: int = 80, styled: bool = False, colour: bool = True
    ) -> None:
        self._out = out
        self._styled = styled
        self._colour = colour
        self.width = max(_MIN_WIDTH, min(columns, _MAX_WIDTH))

    def show(self, spans: Sequence[Span]) -> None:
        self._out.write("".join(self._paint(text, style) for text, style in spans))

    def _paint(self, text: str, name: str | None) -> str:
        if not (self._styled and name):
            return text
        from rich.style import Style

        style = Style.parse(name)
        return (style if self._colour else style.without_color).render(text)
