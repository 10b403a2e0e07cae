"""Which variables are settings of vLLM."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from doctor.snapshot.runtime import VllmVariable

# Set by this tool, by vLLM's own image, and by Kubernetes for each Service named vllm-something.
_NOT_SETTINGS = (
    r"VLLM_(?:DOCTOR|BUILD|IMAGE)_.*"
    r"|.*_SERVICE_(?:HOST|PORT)(?:_.*)?|.*_PORT_\d+_(?:TCP|UDP|SCTP)(?:_[A-Z]+)?"
)


def settings_among(names: Iterable[str]) -> list[str]:
    """The names that are meant for vLLM, sorted."""
    return sorted(n for n in names if n.startswith("VLLM_") and not re.fullmatch(_NOT_SETTINGS, n))


def is_address(value: str) -> bool:
    """Whether it is a value that Kubernetes gives the variable of a Service."""
    return value.startswith(("tcp://", "udp://"))


def unread_variable(name: str, read: Iterable[str]) -> VllmVariable:
    """Describe a variable that vLLM does not read, with the one that may be meant."""
    similar = next(iter(get_close_matches(name, read, n=1, cutoff=0.88)), None)
    return VllmVariable(name, False, similar=similar)
