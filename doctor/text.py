"""Text from a file or a program, however it was saved or printed."""

import codecs
import re

_UTF_16, _UTF_32 = ("utf-16", "utf-16-le", "utf-16-be"), ("utf-32", "utf-32-le", "utf-32-be")
_ENCODINGS = ("ascii", "utf-8", *_UTF_16, *_UTF_32, "cp1252")


def decode(data: bytes) -> str:
    """Return the text of a file that a person saved, in Unicode or in Windows' Western code page.

    A byte order mark is honoured, since PowerShell's `>` writes UTF-16.
    """
    import chardet

    # A file with UTF-8's mark may have had lines added in the code page.
    data = data.removeprefix(codecs.BOM_UTF8)
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    # It names no encoding for a file with many control characters.
    return data.decode(found["encoding"] or "utf-8", errors="replace")


def without_colors(text: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def printable(text: str) -> str:
    """Escape control characters, so that text from the examined machine is safe on a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
