"""Search a wheel's RECORD. Some run to tens of thousands of lines, so none is parsed whole.

A line is `path,hash,size` ("Recording installed projects" at packaging.python.org).
"""

import os
import re
from collections.abc import Iterator

_SHARED_OBJECT_END = re.compile(rb'\.so(?:\.[0-9.]+)?"?,[^,\n]*,(\d{0,18})')
_FIRST_COMPONENT = re.compile(rb"[^/,\n]*/?")
_NO_MODULES = re.compile(rb"(?:(?:\.\.|__pycache__|[^/,\n]*-info)/[^\n]*\n)+")
# Wheels that share a namespace share its empty `__init__.py`, and the first to go takes it along.
_MODULE_WITH_CODE = re.compile(rb"([^,\n]+\.py),[^,\n]*,[1-9]")


def shared_objects(record: bytes) -> Iterator[tuple[str, int | None]]:
    """Yield the path and size of each shared object in a RECORD."""
    for found in _SHARED_OBJECT_END.finditer(record):
        path = record[record.rfind(b"\n", 0, found.start()) + 1 : record.find(b",", found.start())]
        yield os.fsdecode(path.strip(b'"')), int(found[1]) if found[1] else None


def top_level_modules(record: bytes) -> Iterator[str]:
    """Yield each top-level module and `__init__.py`, skipping a package's other lines at once."""
    start = 0
    while start < len(record) and (first := _FIRST_COMPONENT.match(record, start)):
        top, last, candidate = first[0], start, start
        # Scripts, metadata and bytecode may be listed anywhere, so only a run of them is passed.
        if run := _NO_MODULES.match(record, start):
            last, candidate = run.end() - 1, -1
        elif top.endswith(b"/") and top[:-1].replace(b"_", b"a").isalnum():
            last = max(start, record.rfind(b"\n" + top, start) + 1)
            if not record.startswith(top + b"__init__.py,", start):
                candidate = record.find(b"\n" + top + b"__init__.py,", start) + 1 or -1
        elif top.endswith(b"/"):
            candidate = -1
        if candidate >= 0 and (module := _MODULE_WITH_CODE.match(record, candidate)):
            yield os.fsdecode(module[1])
        start = record.find(b"\n", last) + 1 or len(record)


def python_files(record: bytes) -> list[str]:
    """Return the path of each Python file."""
    # Each piece but the last ends with such a path.
    pieces = os.fsdecode(record).split(".py,")[:-1]
    return [piece[piece.rfind("\n") + 1 :] + ".py" for piece in pieces]


def modules_under(record: bytes, package: str) -> dict[str, list[str]]:
    """Return the names of a package's Python files, by folder."""
    modules: dict[str, list[str]] = {}
    for path in python_files(record):
        folder, _, name = path.rpartition("/")
        modules.setdefault(folder, []).append(name)
    return {f: names for f, names in modules.items() if f.partition("/")[0] == package}
