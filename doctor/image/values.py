"""Validate the values of `docker`'s flags, which are written into files and commands.

The functions that return their argument are argparse types, and raise `ArgumentTypeError`.
"""

from __future__ import annotations

import ipaddress
import re
from argparse import ArgumentTypeError
from contextlib import suppress
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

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
    """The host's address and port at which the container's server is published."""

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
    if not _REFERENCE.fullmatch(_single_line(text)):
        raise _invalid(text, "an image such as debian:12.9 or debian@sha256:...")
    return text.strip()


def is_pinned(reference: str) -> bool:
    """Tell whether an image is named by a digest, or by a tag other than `latest`."""
    found = _REFERENCE.fullmatch(reference)
    return bool(found and (found["digest"] or found["tag"] not in (None, "latest")))


def tag(text: str) -> str:
    if "@" in text or not _REFERENCE.fullmatch(_single_line(text)):
        raise _invalid(text, "a lower-case name with a tag, such as team/vllm:1")
    return text.strip()


def published(text: str) -> Published:
    found = re.fullmatch(
        r"(?:([0-9.]+|localhost|\[[0-9A-Fa-f:]+\]):)?([0-9]{1,5})", _single_line(text)
    )
    if not (found and 0 < int(found[2]) < 1 << 16):
        raise _invalid(text, "a port, or an address and a port such as 0.0.0.0:8000")
    if found[1] in (None, "localhost"):
        return Published(port=int(found[2]))
    try:
        ipaddress.ip_address(found[1].strip("[]"))
    except ValueError:
        raise _invalid(found[1], "an IP address") from None
    return Published(found[1], int(found[2]))


def model(text: str) -> str:
    name = _single_line(text)
    if not name or name.startswith("-"):
        raise _invalid(text, "a model's name or path")
    if without_credentials(name) != name:
        raise ArgumentTypeError("the address holds a login or a query, which would be written down")
    return name


def requirement(text: str) -> str:
    try:
        return str(Requirement(_single_line(text)))
    except InvalidRequirement:
        raise _invalid(text, "a requirement such as lmcache or 'ray>=2.40'") from None


def _single_line(text: str) -> str:
    if len(text) > _LONGEST:
        raise ArgumentTypeError(f"it is longer than {_LONGEST} characters")
    if not text.strip().isprintable():
        raise _invalid(text, "one line of text")
    return text.strip()


def _invalid(text: str, wanted: str) -> ArgumentTypeError:
    return ArgumentTypeError(f"{without_credentials(text)!a} is not {wanted}")
