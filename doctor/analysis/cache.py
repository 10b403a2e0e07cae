"""Compute a derived value once for each snapshot."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from doctor.snapshot.model import Snapshot

T = TypeVar("T")


def per_snapshot(derive: Callable[[Snapshot], T]) -> Callable[[Snapshot], T]:
    """Keep the result of `derive` on the snapshot, which is immutable."""

    @wraps(derive)
    def cached(snapshot: Snapshot) -> T:
        store: dict[str, T] = vars(snapshot)
        key = f"{derive.__module__}.{derive.__name__}"
        if key not in store:
            store[key] = derive(snapshot)
        return store[key]

    return cached
