"""Judge the user's words before any of them is written into a file or a command."""

from __future__ import annotations

import ipaddress
import re
from argparse import ArgumentTypeError
from contextlib import suppress
from typing import NamedTuple

from doctor.snapshot.secrets import without_credentials

# The grammar in `regexp.go` of github.com/distribution/reference.
_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = rf"(?:{_HOST}/)?{_PART}(?:/{_PART})*(?::(?P<tag>\w[\w.-]{{0,127}}))?"
_DIGEST = r"(?P<digest>@sha256:[0-9a-f]{64}|@sha512:[0-9a-f]{128})"
_REFERENCE = re.compile(f"{_NAME}{_DIGEST}?", re.ASCII)
_LONGEST = 1000
PORT = 8000


class Published(NamedTuple):
    address: str = "127.0.0.1"
    port: int = PORT

    @property
    def is_private(self) -> bool:
        return is_loopback(self.address.strip("[]"))

    def __str__(self) -> str:
        return f"{self.address}:{self.port}:{PORT}"


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def image(text: str) -> str:
    if not _REFERENCE.fullmatch(_plain(text)):
        raise _refused(text, "an image such as debian:12.9 or debian@sha256:...")
    return text.strip()


def is_pinned(reference: str) -> bool:
    found = _REFERENCE.fullmatch(reference)
    return bool(found and (found["digest"] or found["tag"] not in (None, "latest")))


def tag(text: str) -> str:
    if "@" in text or not _REFERENCE.fullmatch(_plain(text)):
        raise _refused(text, "a lower-case name with a tag, such as team/vllm:1")
    return text.strip()


def published(text: str) -> Published:
    found = re.fullmatch(r"(?:([0-9.]+|localhost|\[[0-9A-Fa-f:]+\]):)?([0-9]{1,5})", _plain(text))
    if found and 0 < int(found[2]) < 1 << 16:
        result = Published(port=int(found[2]))
        if found[1] in (None, "localhost"):
            return result
        try:
            ipaddress.ip_address(found[1].strip("[]"))
        except ValueError:
            raise _refused(found[1], "an IP address") from None
        return result._replace(address=found[1])
    raise _refused(text, "a port, or an address and a port such as 0.0.0.0:8000")


def model(text: str) -> str:
    name = _plain(text)
    if not name or name.startswith("-"):
        raise _refused(text, "a model's name or path")
    if without_credentials(name) != name:
        raise ArgumentTypeError("the address holds a login or a query, which would be written down")
    return name


def requirement(text: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        return str(Requirement(_plain(text)))
    except InvalidRequirement:
        raise _refused(text, "a requirement such as lmcache or 'ray>=2.40'") from None


def _plain(text: str) -> str:
    if len(text) > _LONGEST:
        raise ArgumentTypeError(f"it is longer than {_LONGEST} characters")
    if not text.strip().isprintable():
        raise _refused(text, "one line of text")
    return text.strip()


def _refused(text: str, wanted: str) -> ArgumentTypeError:
    return ArgumentTypeError(f"{without_credentials(text)!a} is not {wanted}")
