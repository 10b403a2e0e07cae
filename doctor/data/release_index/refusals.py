"""The releases' `raise` and `assert` statements, and the options that lead to them."""

import gzip
import pkgutil
import zlib
from functools import cache
from typing import Literal

from msgspec import Raw, Struct, json

Test = Literal["on", "off", "value"]
"""What an option is when vLLM raises: given, not given, or of a value that it compares."""
Subject = Literal["", "capability", "divisibility"]
"""What the condition tests besides options: the GPU's compute capability, or a remainder."""
FIELD = "\0"
"""Stands in a template for what is filled in."""


class Site(Struct, frozen=True, array_like=True, omit_defaults=True):
    """One `raise` or `assert` statement."""

    module: str
    """Its file, from within the package."""
    function: str
    exception: str
    options: dict[str, Test] = {}
    """The flags and variables in the conditions around it, the innermost first."""
    subject: Subject = ""


class Sites(Struct, frozen=True, array_like=True):
    """The statements that have one message."""

    checked_in: str
    """The spans of the releases that have the message, or its condition under other words."""
    sites: list[tuple[str, Site]]
    """Each with the spans of its releases."""


class RefusalIndex(Struct):
    """The contents of `refusals.json.gz`. An entry is decoded only when it is asked for."""

    by_template: dict[str, Raw]
    by_code: Raw
    """Those that have no message, by `code_key`."""


@cache
def _index() -> RefusalIndex:
    packed = pkgutil.get_data(__name__, "refusals.json.gz") or b""
    return json.decode(gzip.decompress(packed), type=RefusalIndex)


def code_key(module: str, function: str, code: str) -> str:
    """Return a short hash of what a traceback shows of a statement: its place and first line."""
    return f"{zlib.crc32(' '.join([module, function, *code.split()]).encode()):08x}"


def templates() -> list[str]:
    return list(_index().by_template)


def sites_of(template: str) -> Sites:
    return json.decode(_index().by_template[template], type=Sites)


def sites_at(module: str, function: str, code: str) -> Sites | None:
    """Return the statements without a message that a traceback shows as this frame."""
    raw = json.decode(_index().by_code, type=dict[str, Raw]).get(code_key(module, function, code))
    return json.decode(raw, type=Sites) if raw else None
