"""Ask this container's vLLM for `/health`, wherever its own flags make it listen.

Source: `FrontendArgs` and `FlexibleArgumentParser` in vLLM 0.34.0.
"""

from __future__ import annotations

import http.client
import os
import re
import socket
import ssl
import sys
from contextlib import suppress
from pathlib import Path

_SERVER = re.compile(r"(?:^|[/\0])vllm\0serve(?:\0|$)|\0vllm\.entrypoints\.[\w.]*api_server\b")
_SETTING = re.compile(r"""^([\w-]+):[ \t]*["']?([^\s"'#]*)""", re.M)
_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_TIMEOUT = 10


def server_settings() -> dict[str, str]:
    """Find the running server, and return its flags and the settings of its `--config` file."""
    for process in sorted(Path("/proc").glob("[0-9]*"), key=lambda path: int(path.name)):
        with suppress(OSError):
            line = os.fsdecode((process / "cmdline").read_bytes())
            # With --pid=host, other containers' servers show too.
            if _SERVER.search(line) and os.path.samefile(process / "root", "/"):
                return settings_in(line.split("\0"), process / "cwd")
    return {}


def settings_in(words: list[str], cwd: Path) -> dict[str, str]:
    flags = {}
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            flags[name.replace("_", "-")] = value if equals else following
    config = (cwd / flags["config"]).read_text(errors="replace") if "config" in flags else ""
    return {name.replace("_", "-"): value for name, value in _SETTING.findall(config)} | flags


def status(settings: dict[str, str]) -> int:
    host, port = settings.get("host", ""), int(settings.get("port") or 8000)
    if settings.get("uds"):
        channel = socket.socket(socket.AF_UNIX)
        channel.settimeout(_TIMEOUT)
        channel.connect(settings["uds"])
    else:
        channel = socket.create_connection((_LOOPBACK.get(host, host), port), _TIMEOUT)
    if settings.get("ssl-certfile"):
        # The certificate is for the public name, not for loopback.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        channel = context.wrap_socket(channel)
    connection = http.client.HTTPConnection("localhost", port)
    connection.sock = channel
    connection.request("GET", "/health")
    return connection.getresponse().status


def problem(settings: dict[str, str]) -> str | None:
    """Return why the server is not healthy, or None if it is."""
    # A headless node serves nothing, so that it runs is all there is to know.
    if settings.get("headless", "false").lower() != "false":
        return None
    try:
        answer = status(settings)
    except (OSError, ValueError, http.client.HTTPException) as error:
        return f"vLLM does not answer: {error}"
    return None if answer == http.client.OK else f"vLLM's /health answers {answer}"


if __name__ == "__main__":
    sys.exit(problem(server_settings()))
