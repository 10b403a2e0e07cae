"""Environments that `fix` does not replace, and what to do for each instead."""

import os

from doctor.analysis.packages import installed_if_known
from doctor.collect.environment.target import ACTIVE_CONDA, LAST_RESORT
from doctor.data.targets import TARGETS
from doctor.remedies.instructions import Instructions
from doctor.remedies.render.pip import uv_program
from doctor.repair.errors import RepairError
from doctor.repair.inspection import InspectedEnv
from doctor.repair.plan import StackRequest
from doctor.repair.stacks.table import shipped_lock
from doctor.repair.venvs.destination import Destination, why_not_replaced, why_not_written
from doctor.snapshot.model import Snapshot

_LOCK = "vllm-lock.txt"


def refuse_unless_ours(
    place: Destination, inspected: InspectedEnv, request: StackRequest, *, rebuilding: bool
) -> None:
    """Raise `RepairError`, with other ways to go on, if `fix` must not change this environment."""
    source, snapshot = place.source, inspected.snapshot
    # Without vLLM, these are only what is left when no environment has been made yet.
    base = snapshot.interpreter.value and snapshot.interpreter.value.is_conda_base
    stands_in = source and source.chosen_because in (LAST_RESORT, *([ACTIVE_CONDA] if base else []))
    if source and place.by_default and (not stands_in or "vllm" in installed_if_known(snapshot)):
        kind = "a conda environment" if source.kind == "conda" else "a system Python"
        reason = f"{source.environment or source.python} is {kind}"
    elif place.by_default and os.path.lexists(place.venv):
        raise RepairError(f"{place.venv} exists and is no venv; name a new folder with --dest")
    elif not (why := why_not_replaced(place.venv) if rebuilding else why_not_written(place.venv)):
        return
    elif not place.in_place:
        raise RepairError(f"{why}; name another folder with --dest")
    else:
        reason = why
    next_steps = [change.finding.instructions for change in inspected.variables]
    next_steps += _alternatives(snapshot, request) if rebuilding else ()
    raise RepairError(f"{reason}, so fix changes nothing there", next_steps=next_steps)


def _alternatives(snapshot: Snapshot, request: StackRequest) -> list[Instructions]:
    target, interpreter = snapshot.target.require(), snapshot.interpreter.value
    python = target.python
    subject = ("--python", python, *request.flags)
    next_steps = [
        Instructions(
            "Build a new venv elsewhere, and leave this as it is",
            (("vllm-doctor", "fix", *subject, "--dest", "~/vllm-env"),),
        )
    ]
    if interpreter and not interpreter.externally_managed:
        packages = installed_if_known(snapshot)
        install = (
            (python, "-m", "pip", "install")
            if "pip" in packages and not target.made_by_uv
            else (uv_program(snapshot), "pip", "install", "--python", python)
        )
        commands = (
            ("vllm-doctor", "lock", *subject, "-o", _LOCK),
            (*install, "--no-deps", "--require-hashes", "-r", _LOCK),
        )
        version = request.vllm
        if request.target in TARGETS:
            version = shipped_lock(str(request.target)).versions["vllm"]
        elif not request.names_a_stack and "vllm" in packages:
            version = packages["vllm"].version
        stack = f"vllm=={version} and its pinned dependencies" if version else "the pinned stack"
        next_steps.append(
            Instructions(f"Or install {stack} into it yourself, with no rollback", commands)
        )
    return next_steps
