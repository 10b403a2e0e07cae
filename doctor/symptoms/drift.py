"""Errors by which a release of a dependency is known, from `doctor.data.drift`."""

from typing import Literal

from doctor.analysis.logs.context import MatchContext
from doctor.data.drift import DRIFT_IN_LOGS, KNOWN_DRIFT, DriftError
from doctor.findings import Clue, Priority, Symptom

_ERRORS = [
    # A crash or a missing library has too many other causes to name a release by.
    *(
        DriftError(d.package, d.bound, d.error_text, d.source)
        for d in KNOWN_DRIFT
        if d.tells_in_a_log
    ),
    *DRIFT_IN_LOGS,
]


def _known_drift(ctx: MatchContext) -> Clue[Literal["transformers", "other"]] | None:
    """The clue's name is the specifier of the versions that work."""
    if (error := next((e for e in _ERRORS if ctx.has(e.error_text)), None)) is None:
        return None

    evidence = (f"Reported in {error.source}",) if error.source else ()
    return Clue(
        "transformers" if error.package == "transformers" else "other",
        error.bound,
        package=error.package,
        evidence=evidence,
    )


KNOWN_DRIFT_ERROR = Symptom(tuple(e.error_text for e in _ERRORS), _known_drift, Priority.DEPENDENCY)
