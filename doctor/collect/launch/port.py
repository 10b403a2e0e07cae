"""Whether the server's port can be bound. It is never listened on."""

import errno
import socket

from doctor.data.flags import USUAL_PORT
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.launch_spec import Port

_LAST, _TRIES = 65535, 100


def try_port(address: str, number: int) -> Port:
    """Bind a port for a moment. If that fails, say why, and find one that is free."""
    error = _bind(address, number)
    if error == errno.EADDRNOTAVAIL:
        return Port(address, number, "foreign")
    if error not in (errno.EADDRINUSE, errno.EACCES):
        return Port(address, number)
    first = number + 1 if error == errno.EADDRINUSE and number < _LAST - _TRIES else USUAL_PORT
    free = next((n for n in range(first, first + _TRIES) if not _bind(address, n)), None)
    return Port(address, number, "taken" if error == errno.EADDRINUSE else "privileged", free)


def _bind(address: str, number: int) -> int | None:
    """As `create_server_socket` in vLLM does, but for SO_REUSEPORT.

    With that, as up to 0.24, a second vLLM binds too, and gets half of the first one's requests.
    """
    numeric = "127.0.0.1" if address == "localhost" else address or "0.0.0.0"
    try:
        # No name is looked up: that could hang.
        family, *_, place = socket.getaddrinfo(numeric, number, flags=socket.AI_NUMERICHOST)[0]
    except (OSError, ValueError):
        raise NotKnown(f"{address} is a name, and is not looked up") from None
    try:
        with socket.socket(family) as server:
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            server.bind(place)
    except OSError as error:
        return error.errno
    return None
