"""Remove personal details from a snapshot that is to be shared."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct, structs

from doctor.snapshot.model import Snapshot
from doctor.snapshot.secrets import without_credentials

_HOME_FOLDER = r"(?<![\w.~-])/(?:home|Users)/([^/:\s'\"]+)"
# Account names that identify nobody, and that also occur in the paths that rules read.
_COMMON_NAME = (
    r"admin|app|bin|conda|cuda|lib|local|nvidia|opt|python|ray|root|torch|ubuntu|user|usr|vllm"
)
# From here on, a path's names are those of packages.
_INSIDE_AN_ENVIRONMENT = r"/(?:site|dist)-packages\b[^:\s]*"


def anonymize(snapshot: Snapshot, *, home: str, user: str) -> Snapshot:
    """Hide whose machine it is. Paths that were equal stay equal, so verdicts do not change."""
    home = home.rstrip("/")
    others: dict[str, str] = {}

    def other_home(found: re.Match[str]) -> str:
        return others.setdefault(found[1], f"/home/user{len(others) + 1}")

    def clean(text: str) -> str:
        if home:
            text = re.sub(rf"(?<![\w.~/-]){re.escape(home)}(?![\w.-])", "~", text)
        text = re.sub(_HOME_FOLDER, other_home, text)
        if user and not re.fullmatch(_COMMON_NAME, user) and "/" in text:
            name = rf"(?<=[/_-]){re.escape(user)}(?![^\W_])"
            text = re.sub(f"({_INSIDE_AN_ENVIRONMENT})|{name}", lambda m: m[1] or "user", text)
        # CUDA accepts a UUID's first digits, so this much still selects the same card.
        text = re.sub(r"\b((?:GPU|MIG)-[0-9a-f]{8})-[0-9a-f-]+", r"\1", text)
        return without_credentials(text)

    anonymous: Snapshot = map_text(snapshot, clean)
    return anonymous


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of a record, tuple or dictionary with `change` applied to each string value."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, tuple):
        return tuple(map_text(item, change) for item in value)
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, Struct):
        return structs.replace(value, **map_text(structs.asdict(value), change))
    return value
