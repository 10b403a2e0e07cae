"""A text file of the user's, which is written back as it was saved."""

from __future__ import annotations

import codecs
import re
from pathlib import Path
from typing import NamedTuple

from doctor.files import read_bytes
from doctor.repair.errors import RepairError
from doctor.repair.plan import FileEdit

MAX_BYTES = 16 << 20
# pip and uv tell a file's encoding by these marks alone. Longer ones come first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
    b"": "utf-8",
}


class EditedText(NamedTuple):
    """`text` has no byte order mark. Its lines end in LF, unless the file mixes line ends."""

    path: Path
    data: bytes
    text: str
    mark: bytes
    line_end: str

    @classmethod
    def read(cls, path: Path) -> EditedText:
        """A link is followed, so that it is still one after the edit."""
        try:
            data = read_bytes(str(path), MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise RepairError(f"{path} is larger than the {MAX_BYTES >> 20} MiB limit")
            mark = next(mark for mark in _MARKS if data.startswith(mark))
            text = data.removeprefix(mark).decode(_MARKS[mark], "surrogateescape")
        except OSError as error:
            raise RepairError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeError as error:
            raise RepairError(f"{path} is not text: {error}") from None
        if "\0" in text:
            raise RepairError(f"{path} is not text")
        ends = set(re.findall(r"\r\n?|\n", text))
        end = ends.pop() if len(ends) == 1 else "\n"
        return cls(path.resolve(), data, text.replace(end, "\n"), mark, end)

    def edit(self, text: str) -> FileEdit:
        text = text.replace("\n", self.line_end)
        data = self.mark + text.encode(_MARKS[self.mark], "surrogateescape")
        return FileEdit(str(self.path), self.data, data)
