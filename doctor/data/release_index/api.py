"""The releases' modules and names, and the keywords and attributes of their classes."""

import gzip
import pkgutil
from functools import cache
from typing import Literal

from msgspec import Raw, Struct, json

from doctor.data.release_index.launch import Releases, in_spans

Table = Literal["modules", "keywords", "attributes"]


class Scope(Struct, frozen=True, omit_defaults=True):
    """The names in a module, a signature or a class. Each dictionary has the spans for its keys."""

    spans: str = ""
    open_in: str = ""
    """Where it may have more names than these."""
    own: dict[str, str] = {}
    """Names, with a space on either side of each."""
    imported: dict[str, str] = {}

    @property
    def releases(self) -> Releases:
        return in_spans(self.spans)

    def defining(self, name: str) -> Releases:
        return _holding(self.own, name)

    def having(self, name: str) -> Releases:
        return _holding(self.own, name) | _holding(self.imported, name)

    def lacking(self, name: str) -> Releases:
        """The releases that have this scope, and surely not that name in it."""
        return self.releases - in_spans(self.open_in) - self.having(name)

    def names(self, version: str) -> list[str]:
        """The names of its own in one release."""
        return [
            n
            for spans, text in self.own.items()
            if version in in_spans(spans)
            for n in text.split()
        ]


class ApiIndex(Struct):
    """The contents of `api.json.gz`. A scope is decoded only when it is asked for."""

    tables: dict[Table, dict[str, Raw]]
    successors: dict[str, list[str]]
    """By a name, those that vLLM's deprecation notices and aliases give for it."""


@cache
def _index() -> ApiIndex:
    packed = pkgutil.get_data(__name__, "api.json.gz") or b""
    return json.decode(gzip.decompress(packed), type=ApiIndex)


@cache
def scope(table: Table, name: str) -> Scope:
    """Return a module, a signature or a class. No release has one that is not in the index."""
    raw = _index().tables[table].get(name)
    return Scope() if raw is None else json.decode(raw, type=Scope)


@cache
def modules_defining(name: str) -> list[str]:
    """Return the modules that define a name, in any release."""
    # A search for the bare name is several times as fast as one that ends in a space.
    return [m for m, text in _own_names().items() if name in text and f" {name} " in text]


def is_bound(name: str) -> bool:
    """Return whether a module of any release defines or imports a name."""
    spaced = f" {name} ".encode()
    return any(spaced in bytes(raw) for raw in _index().tables["modules"].values())


def successors(name: str) -> list[str]:
    return _index().successors.get(name, [])


@cache
def _own_names() -> dict[str, str]:
    """As undecoded text, since searching that is far quicker than decoding every module."""
    modules = _index().tables["modules"].items()
    return {module: str(raw, "ascii").partition('"own":')[2] for module, raw in modules}


def _holding(names: dict[str, str], name: str) -> Releases:
    return in_spans(" ".join(spans for spans, text in names.items() if f" {name} " in text))
