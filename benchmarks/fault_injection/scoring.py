"""Compare what `explain` says with what was injected."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from .fault import READY, Fault, Serve

Ending = Literal["passed", "failed", "cut short", "timed out"]
RIGHT, NO_CAUSE, WRONG = "right", "no cause named", "wrong cause"
QUIET, FALSE_ALARM = "quiet", "false alarm"
NOT_CAUSES = (None, "unrecognized-error", "log-incomplete")


class Answer(NamedTuple):
    """The exit status of `explain`, and its first finding."""

    status: int
    id: str | None = None
    stage: str | None = None
    owner: str | None = None

    @classmethod
    def of(cls, status: int, report: Mapping[str, Any]) -> "Answer":
        first: Mapping[str, Any] = next(iter(report["findings"]), {})
        return cls(status, first.get("id"), first.get("stage"), first.get("owner"))


def why_not_injected(fault: Fault, ending: Ending, output: str) -> str | None:
    """Return why this run says nothing about `explain`, if it does not."""
    hangs = isinstance(fault.run, Serve) and fault.run.cue != READY and not fault.run.signal
    wanted = "passed" if not fault.ids else "cut short" if hangs else "failed"
    if ending != wanted:
        return "it started" if ending == "cut short" else f"it {ending}"
    if not re.search(fault.evidence, output):
        return f"its output lacks {fault.evidence!r}"
    return None


def verdict(fault: Fault, answer: Answer) -> str:
    if not fault.ids:
        return FALSE_ALARM if answer.status else QUIET
    if answer.id in fault.ids:
        return RIGHT
    return NO_CAUSE if answer.id in NOT_CAUSES else WRONG


def complaints(fault: Fault, answer: Answer) -> list[str]:
    """Return all that is not right in an answer."""
    judged = verdict(fault, answer)
    if not fault.ids:
        return [f"{judged}: {answer.id}"] if judged == FALSE_ALARM else []
    parts: list[tuple[str, str | None, Sequence[str | None]]] = [
        (f"{judged}:", answer.id, fault.ids),
        ("stage", answer.stage, fault.stages),
        ("owner", answer.owner, fault.owners),
    ]
    return [
        f"{part} {said}, not {' or '.join(map(str, truths))}"
        for part, said, truths in parts
        if said not in truths
    ] + ([] if answer.status else ["exits 0"])


def counts(scored: Sequence[tuple[Fault, Answer]]) -> dict[str, int]:
    verdicts = [verdict(fault, answer) for fault, answer in scored]
    failures = [(fault, answer) for fault, answer in scored if fault.ids]
    # A null from an `explain` that found nothing is not an answer.
    found = [(fault, answer) for fault, answer in failures if answer.id]
    return {
        "failures": len(failures),
        **{name: verdicts.count(name) for name in (RIGHT, NO_CAUSE, WRONG)},
        "failures that exit 0": sum(not answer.status for _, answer in failures),
        "right stage": sum(answer.stage in fault.stages for fault, answer in found),
        "right owner": sum(answer.owner in fault.owners for fault, answer in found),
        "healthy controls": len(scored) - len(failures),
        "false alarms": verdicts.count(FALSE_ALARM),
    }
