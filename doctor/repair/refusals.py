"""Environments that `fix` does not change, and what to do for each instead."""

import os

from doctor.analysis.packages import installed_if_known
from doctor.collect.environment.target import ACTIVE_CONDA, LAST_RESORT
from doctor.remedies.instructions import Instructions
from doctor.remedies.render.fix import NEW_VENV
from doctor.repair.errors import RepairError
from doctor.repair.inspection import InspectedEnv
from doctor.repair.plan import StackRequest
from doctor.repair.venvs.destination import Destination, why_not_replaced, why_not_written
from doctor.snapshot.model import Snapshot

# pip and uv read these for their own --break-system-packages (PEP 668).
_OVERRIDES = ("PIP_BREAK_SYSTEM_PACKAGES", "UV_BREAK_SYSTEM_PACKAGES")


def refuse_unless_ours(
    place: Destination, inspected: InspectedEnv, request: StackRequest, *, rebuilding: bool
) -> None:
    """Raise `RepairError`, with other ways to go on, if `fix` must not change this environment."""
    source, snapshot = place.source, inspected.snapshot
    # Without vLLM, these are only what is left when no environment has been made yet.
    stands_in = source and source.chosen_because in (LAST_RESORT, ACTIVE_CONDA)
    reason: str | None
    if source and place.by_default and (not stands_in or "vllm" in installed_if_known(snapshot)):
        kind = "conda's base environment" if source.kind == "conda" else "a system Python"
        reason = f"{source.environment or source.python} is {kind}"
    elif place.by_default and os.path.lexists(place.venv):
        raise RepairError(f"{place.venv} exists and is no venv; name a new folder with --dest")
    elif place.file_by_file:
        reason = _why_not_in_place(snapshot, request)
    else:
        reason = why_not_replaced(place.venv) if rebuilding else why_not_written(place.venv)
        if reason and not place.is_examined:
            raise RepairError(f"{reason}; name another folder with --dest")
    if reason is None:
        return
    next_steps = [change.finding.instructions for change in inspected.variables]
    next_steps += _alternatives(place, snapshot, request) if rebuilding else ()
    raise RepairError(f"{reason}, so fix changes nothing there", next_steps=next_steps)


def _why_not_in_place(snapshot: Snapshot, request: StackRequest) -> str | None:
    target, interpreter = snapshot.target.require(), snapshot.interpreter.value
    if interpreter is None:
        return f"{target.python} does not start"
    if interpreter.externally_managed and not any(_is_set(name) for name in _OVERRIDES):
        return f"the system's package manager owns {target.python}, and {_OVERRIDES[0]} is not set"
    if request.python and not interpreter.version.startswith(f"{request.python}."):
        return f"the Python of {target.environment or target.python} cannot be changed in place"
    if (request.cuda_compat or request.nvcc) and not target.environment:
        return "a system Python has no folder of its own for CUDA's parts"
    return None


def _is_set(name: str) -> bool:
    return os.environ.get(name, "").lower() in ("1", "on", "true", "yes")


def _alternatives(
    place: Destination, snapshot: Snapshot, request: StackRequest
) -> list[Instructions]:
    target, interpreter = snapshot.target.require(), snapshot.interpreter.value
    command = ("vllm-doctor", "fix", "--python", target.python, *request.flags)
    elsewhere = "Build a new venv elsewhere, and leave this as it is"
    steps = [Instructions(elsewhere, ((*command, "--dest", NEW_VENV),))]
    if interpreter and not (interpreter.externally_managed or place.file_by_file):
        flag = "--in-place" if target.kind == "venv" else "--system"
        summary = "Or change its packages where they are, with a rollback"
        steps.append(Instructions(summary, ((*command, flag),)))
    return steps
