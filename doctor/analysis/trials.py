"""Which steps of `--deep` failed, and what they printed."""

from collections.abc import Iterator

from doctor.analysis.packages import installed
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot
from doctor.snapshot.trials import Trial


def trials_of(snapshot: Snapshot, *kinds: str) -> list[Trial]:
    return [trial for trial in snapshot.trials.require() if trial.kind in kinds]


def is_broken_copy(trial: Trial) -> bool:
    """Whether a peer copy went wrong in the way of a broken link, and did not merely raise."""
    return trial.outcome in ("wrong", "hung")


def require_tried(snapshot: Snapshot, kind: str) -> None:
    """Raise `NotKnown` if a GPU was skipped, so that steps of this kind did not all run."""
    skipped = [t for t in trials_of(snapshot, "cuda", "kernel") if t.outcome == "skipped"]
    several = len(snapshot.gpus.value or ()) > 1
    tried = [t for t in trials_of(snapshot, kind) if t.outcome != "skipped"]
    if skipped and (kind == "kernel" or (several and not tried)):
        reasons = ", and ".join(dict.fromkeys(trial.reason for trial in skipped))
        raise NotKnown(f"--deep left out GPU steps: {reasons}")


def unexplained_trials(snapshot: Snapshot) -> Iterator[Trial]:
    """The failed steps that have no rule of their own, and that the files did not predict."""
    for trial in snapshot.trials.require():
        has_own_rule = (
            trial.kind == "all-reduce"
            or (trial.kind == "peer" and is_broken_copy(trial))
            or (trial.kind == "operators" and trial.outcome == "wrong")
        )
        if trial.failed and not has_own_rule and not _was_predicted(snapshot, trial):
            yield trial


def trial_title(trial: Trial) -> str:
    verb = {"hung": "hangs", "crashed": "crashes", "wrong": "gives a wrong result"}
    name = f"In a rehearsal, {trial.name}" if trial.kind == "rehearsal" else trial.name
    return f"{name[0].upper()}{name[1:]} {verb.get(trial.outcome, 'fails')}"


def last_output(trial: Trial) -> list[str]:
    """Evidence from what a step printed, last line first, since a short report shows only a few."""
    earlier = [f"Before that: {line}" for line in reversed(trial.output[:-1])]
    return [*(f"Last output: {line}" for line in trial.output[-1:]), *earlier]


def _was_predicted(snapshot: Snapshot, trial: Trial) -> bool:
    """Whether a rule that reads the files has reported this failure already."""
    linkage = snapshot.linkage.value
    if trial.outcome == "hung":
        return False
    if trial.kind == "import" and trial.subject not in installed(snapshot):
        return trial.reason == f"ModuleNotFoundError: No module named {trial.subject!r}"
    if linkage and trial.kind == "extension":
        return any(b.path == trial.subject and not b.loads for b in linkage.binaries)
    return bool(linkage and trial.subject == "torch" and not linkage.torch_loads)
