"""Bytes, however they were saved, as blocks of text."""

import codecs
import gzip
import json
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase, BufferedReader, UnsupportedOperation
from itertools import chain, islice

from msgspec import DecodeError

from doctor.collect.logs.notebook import is_notebook, outputs_of

BLOCK = 32 << 10
MAX_BYTES, MAX_NOTEBOOK_BYTES = 32 << 30, 8 << 20
_ZEROS = bytes(BLOCK)
_GZIP = b"\x1f\x8b"
_NOT_TEXT = "[\x01-\x07\x0e-\x1a\x1c-\x1f\N{REPLACEMENT CHARACTER}]"
_MOST_NOT_TEXT = 0.2
_ARCHIVES = {b"PK\3\4": "zip", b"\xfd7zXZ": "xz", b"BZh9": "bzip2", b"\x28\xb5\x2f\xfd": "zstd"}


class NotText(Exception):
    """The input is not a log. The message says what it is instead."""


def blocks(file: BufferedReader) -> Iterator[str]:
    """Yield a log's text in blocks of whole lines, unless a line is longer than a block.

    Raises `NotText` for a binary file, an archive other than gzip, or a file over the limit.
    """
    _refuse_if_endless(file)
    chunks = _unpacked(file) if file.peek(2).startswith(_GZIP) else _chunks(file)
    rest = ""
    for text in _printed(_decoded(_counted(chunks))):
        rest += text
        if len(rest) >= BLOCK // 2:
            end = rest.rfind("\n") + 1 or rest.rfind("\r") + 1 or len(rest)
            yield rest[:end]
            rest = rest[end:]
    yield rest


def _printed(texts: Iterator[str]) -> Iterator[str]:
    """Of a saved notebook, only its outputs are a log."""
    first = next(texts, "")
    if not is_notebook(first):
        return chain([first], texts)
    whole = "".join([first, *islice(texts, MAX_NOTEBOOK_BYTES // BLOCK)])
    if next(texts, ""):
        limit = MAX_NOTEBOOK_BYTES >> 20
        raise NotText(f"it is a notebook over the {limit} MiB limit; paste the cell's output")
    try:
        outputs = outputs_of(whole)
    except (DecodeError, RecursionError) as error:
        raise NotText(f"it is a damaged notebook ({error}); paste the cell's output") from None
    if not outputs.strip():
        raise NotText("it is a notebook that was saved without its outputs")
    return (outputs[start : start + BLOCK] for start in range(0, len(outputs), BLOCK))


def _refuse_if_endless(file: BufferedReader) -> None:
    with suppress(UnsupportedOperation):
        status = os.fstat(file.fileno())
        _require_within_limit(status.st_size)
        # /dev/null is merely empty.
        if stat.S_ISCHR(status.st_mode) and not file.isatty() and file.peek(1):
            raise NotText("it is a device, not a log")


def _counted(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A pipe or a gzip file does not tell its size."""
    size = 0
    for chunk in chunks:
        _require_within_limit(size := size + len(chunk))
        yield chunk


def _require_within_limit(size: int) -> None:
    if size > MAX_BYTES:
        raise NotText(f"it is larger than the {MAX_BYTES >> 30} GiB limit; give its end, by `tail`")


def _chunks(file: BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: file.read(BLOCK), b"")


def _unpacked(file: BufferedReader) -> Iterator[bytes]:
    archive = gzip.GzipFile(fileobj=file)
    try:
        yield from iter(lambda: archive.read1(BLOCK), b"")
    except EOFError:
        # Cut off, like any log that is still being written.
        return
    except (gzip.BadGzipFile, zlib.error) as error:
        raise NotText(f"it is a damaged gzip file ({error})") from None


def _decoded(chunks: Iterator[bytes]) -> Iterator[str]:
    # A log that was truncated while it was open starts with zeros.
    first = next((chunk for chunk in chunks if not _ZEROS.startswith(chunk)), b"")
    if first.startswith(b"\0" * 4):
        first = first.lstrip(b"\0")
    if kind := next((name for magic, name in _ARCHIVES.items() if first.startswith(magic)), None):
        raise NotText(f"it is a {kind} archive; unpack it first")
    # Unlike `text.decode`, this goes by the first four bytes, so damage further on stays local.
    encoding = json.detect_encoding(first)
    sample = first[:4096].decode(encoding, "replace").replace("\0", "")
    # Without a byte-order mark, any bytes pass for UTF-16, but a log is mostly ASCII.
    not_text = "[^\t-~]" if encoding.endswith(("-le", "-be")) else _NOT_TEXT
    if len(re.findall(not_text, sample)) > _MOST_NOT_TEXT * len(sample):
        raise NotText("it is binary, not a log")
    return codecs.iterdecode(chain([first], chunks), encoding, "replace")
