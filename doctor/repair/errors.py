"""How a repair stops."""

from __future__ import annotations

from collections.abc import Sequence

from doctor.findings import Instructions


class RepairError(Exception):
    """The job cannot or must not be done. The message is one line; `ways` lead on from here."""

    def __init__(
        self, message: str, *, details: Sequence[str] = (), ways: Sequence[Instructions] = ()
    ) -> None:
        super().__init__(message)
        self.details = tuple(details)
        self.ways = tuple(ways)
