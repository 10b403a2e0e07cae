"""Remedies that use the system's package manager."""

from __future__ import annotations

import re
from collections.abc import Sequence

from doctor.findings import Argv, Remedy
from doctor.snapshot.machine import Host

OPEN_EVERY_GPU = Remedy("Get access to its /dev/nvidia*, or use a container with only your GPUs")


def as_root(host: Host, *command: str) -> Argv:
    return command if host.container else ("sudo", *command)


def apt_install(host: Host | None, packages: Sequence[str]) -> tuple[Argv, ...]:
    """No commands where there is no apt, or nothing to install."""
    if not packages or host is None or not re.search("Debian|Ubuntu", host.os):
        return ()
    return as_root(host, "apt-get", "update"), as_root(host, "apt-get", "install", *packages)
