"""What the probes guarantee beyond the types, and a file that was edited may not."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, structs

from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import in_use

MOST_GPUS, MOST_ITEMS, LONGEST_TEXT, _MOST_DIGITS = 256, 20_000, 1 << 20, 100
_LARGEST_NUMBER = 1 << 64
_LONG_NUMBER = re.compile(rf"(?<!\d)\d{{{_MOST_DIGITS + 1}}}")


def require_within_limits(fact: Any) -> None:
    """Raise `ValueError` if a text, number or list in `fact` is implausibly large."""
    values = [fact]
    for value in values:
        if isinstance(value, str):
            if len(value) > LONGEST_TEXT:
                raise ValueError(f"a text is over the limit of {LONGEST_TEXT:,} characters")
            if len(value) > _MOST_DIGITS and _LONG_NUMBER.search(value):
                raise ValueError(f"a number is over the limit of {_MOST_DIGITS} digits")
        elif isinstance(value, (int, float)):
            if not abs(value) <= _LARGEST_NUMBER:
                raise ValueError("a number is beyond 64 bits")
        elif isinstance(value, Struct):
            values += structs.astuple(value)
        elif isinstance(value, (tuple, dict)):
            if len(value) > MOST_ITEMS:
                raise ValueError(f"a list is over the limit of {MOST_ITEMS:,} items")
            values += (*value, *value.values()) if isinstance(value, dict) else value


def contradictions(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Each fact that cannot be as it says, and why."""
    gpus = snapshot.gpus.value
    if gpus is not None and not 0 < len(gpus) <= MOST_GPUS:
        yield "gpus", f"it must list 1 to {MOST_GPUS} GPUs"
    if any(not trial.kind for trial in snapshot.trials.value or ()):
        yield "trials", "a step has no kind"
    if snapshot.distributions.value is None:
        return
    packages, imports = in_use(snapshot.distributions.value), snapshot.vllm_imports.value
    if imports and imports.installed and "vllm" not in packages:
        yield "vllm_imports", "it names an installed vLLM that the distributions lack"
    binaries = snapshot.linkage.value.binaries if snapshot.linkage.value else ()
    users = snapshot.numpy_users.value or ()
    named = {
        "numpy_users": {user.package for user in users if not user.supports_numpy_2},
        "missing_files": {files.package for files in snapshot.missing_files.value or ()},
        "callers": {caller.name for caller in snapshot.callers.value or ()},
        # torch and vLLM can be imported from a checkout, which no distribution lists.
        "linkage": {binary.package for binary in binaries if binary.role == "companion"},
    }
    for fact, names in named.items():
        if names - packages.keys():
            yield fact, "it names a package that the distributions lack"
