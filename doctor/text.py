"""Text from a file or a program, however it was saved or printed."""

from __future__ import annotations

import codecs
import re


def decode(data: bytes) -> str:
    import json

    # PowerShell's `>` writes UTF-16; editors add byte order marks or save in a legacy code page.
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        fallback = "cp1252" if encoding.startswith("utf-8") else encoding
        return data.removeprefix(codecs.BOM_UTF8).decode(fallback, errors="replace")


def without_colors(text: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def printable(text: str) -> str:
    """Names and paths come from the examined machine, and must not drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
