"""The releases, and their flags, variables, models, parsers, traits and images."""

import pkgutil
from functools import cache
from typing import Any

from msgspec import Struct, json

Releases = frozenset[str]
Variants = dict[str, Any]
"""What is known of one name, by the spans of the releases for which it holds."""
SUPPORT_LISTS = (
    "architectures",
    "not_in_float16",
    "reasoning_parsers",
    "tool_parsers",
    "cache_dtypes",
)
"""The tables that each hold the list of that name in `Support`."""


class LaunchIndex(Struct):
    """The contents of `launch.json`."""

    releases: list[str]
    tables: dict[str, dict[str, Variants]]


@cache
def _index() -> LaunchIndex:
    return json.decode(pkgutil.get_data(__name__, "launch.json") or b"", type=LaunchIndex)


def indexed() -> list[str]:
    """Every release in the index, oldest first."""
    return _index().releases


@cache
def in_spans(spans: str) -> Releases:
    """Return the releases that a text such as `0.6.0-0.8.5 0.9.1-` stands for."""
    versions = indexed()
    ends = (span.split("-") for span in spans.split())
    return frozenset(
        version
        for first, last in ends
        for version in versions[versions.index(first) : versions.index(last or versions[-1]) + 1]
    )


def having(table: str, name: str) -> Releases:
    """Return the releases that have a flag, an architecture or the like."""
    return in_spans(" ".join(_index().tables[table].get(name, ())))


@cache
def contents(table: str, version: str) -> dict[str, Any]:
    """Return one release's entries in a table, by name."""
    return {
        name: value
        for name, variants in _index().tables[table].items()
        for spans, value in variants.items()
        if version in in_spans(spans)
    }
