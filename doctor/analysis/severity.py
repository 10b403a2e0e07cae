"""How much a finding matters."""

from __future__ import annotations

from enum import Enum


class Severity(Enum):
    ERROR = "error"
    """vLLM will not start, will crash, or computes wrongly."""
    WARNING = "warning"
    """vLLM runs slower or is at risk."""
    INFO = "info"

    @property
    def rank(self) -> int:
        """A sort key that puts the most severe first."""
        return ("error", "warning", "info").index(self.value)

    @staticmethod
    def error_if(condition: object) -> Severity:
        """An error if the condition holds, and otherwise a warning."""
        return Severity.ERROR if condition else Severity.WARNING
