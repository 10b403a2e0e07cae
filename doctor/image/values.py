"""Image references and published ports, as container engines write them."""

import ipaddress
import re
from contextlib import suppress
from typing import NamedTuple

# The grammar in `regexp.go` of github.com/distribution/reference.
_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = rf"(?:{_HOST}/)?{_PART}(?:/{_PART})*(?::(?P<tag>\w[\w.-]{{0,127}}))?"
_DIGEST = r"(?P<digest>@sha256:[0-9a-f]{64}|@sha512:[0-9a-f]{128})"
REFERENCE = re.compile(f"{_NAME}{_DIGEST}?", re.ASCII)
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


def is_pinned(reference: str) -> bool:
    """Tell whether an image is named by a digest, or by a tag other than `latest`."""
    found = REFERENCE.fullmatch(reference)
    return bool(found and (found["digest"] or found["tag"] not in (None, "latest")))
