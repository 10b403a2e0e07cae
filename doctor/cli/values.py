"""The argparse types of the flags whose values are written into files and commands."""

import ipaddress
import re
from argparse import ArgumentTypeError

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidName, canonicalize_name

from doctor.image.values import REFERENCE, Published
from doctor.snapshot.secrets import without_credentials

_LONGEST = 1000


def image(text: str) -> str:
    if not REFERENCE.fullmatch(_single_line(text)):
        raise _invalid(text, "an image such as debian:12.9 or debian@sha256:...")
    return text.strip()


def tag(text: str) -> str:
    if "@" in text or not REFERENCE.fullmatch(_single_line(text)):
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


def package(text: str) -> str:
    try:
        return canonicalize_name(_single_line(text), validate=True)
    except InvalidName:
        raise _invalid(text, "a package's name") from None


def _single_line(text: str) -> str:
    if len(text) > _LONGEST:
        raise ArgumentTypeError(f"it is longer than {_LONGEST} characters")
    if not text.strip().isprintable():
        raise _invalid(text, "one line of text")
    return text.strip()


def _invalid(text: str, wanted: str) -> ArgumentTypeError:
    return ArgumentTypeError(f"{without_credentials(text)!a} is not {wanted}")
