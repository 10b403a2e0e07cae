"""Apply the findings' remedies to the command, until the launch has no error."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.launch.arguments import (
    CONFIG,
    MODEL_TAG,
    Argument,
    arguments,
    from_file,
    grouped,
    typed,
)
from doctor.analysis.launch.machine import as_launched
from doctor.analysis.launch.release import serving_of
from doctor.engine.catalog import LAUNCH_RULES
from doctor.engine.diagnose import diagnose
from doctor.findings import Finding, Remedy, Severity
from doctor.snapshot.fact import absent, known
from doctor.snapshot.launch_spec import LaunchSpec
from doctor.snapshot.model import Snapshot

_MOST_ROUNDS = 40
_SHM_OF_THE_REMEDY = 8 << 30


class Correction(NamedTuple):
    snapshot: Snapshot
    """Of the corrected launch."""
    mended: tuple[Finding, ...]
    """In the order in which their remedies were applied."""
    left: tuple[Finding, ...]
    """Warnings about the launch that no flag mends."""


def corrected(snapshot: Snapshot, ignore: Collection[str] = ()) -> Correction | None:
    """None if nothing needs changing, or if no change to the command clears the errors.

    One remedy is applied at a time, since each changes what the others should be.
    """
    mended: list[Finding] = []
    best, seen = None, [serving_of(snapshot).command]
    for _ in range(_MOST_ROUNDS):
        launched = as_launched(snapshot)
        findings = diagnose(launched, ignore, LAUNCH_RULES).findings
        if mended and not any(finding.severity is Severity.ERROR for finding in findings):
            left = tuple(finding for finding in findings if finding.severity is Severity.WARNING)
            best = Correction(launched, tuple(mended), left)
        edits = ((finding, _edited(launched, finding.remedy)) for finding in findings)
        finding, command = next((edit for edit in edits if edit[1] not in seen), (None, None))
        if not (finding and command):
            break
        mended.append(finding)
        seen.append(command)
        serving = replace(
            serving_of(snapshot), command=command, rejection=absent("the command has changed")
        )
        env = {**snapshot.env.require(), **finding.remedy.env} if finding.remedy.env else None
        snapshot = replace(snapshot, serving=serving, env=known(env) if env else snapshot.env)
    return best


def _edited(snapshot: Snapshot, remedy: Remedy) -> LaunchSpec:
    command = serving_of(snapshot).command
    words = (*command.words[: command.start], *_arguments(snapshot, remedy))
    command = replace(command, words=words, env={**command.env, **remedy.env})
    if not (remedy.run_flags and (container := command.container)):
        return command
    at, count = container.image_at, len(remedy.run_flags)
    if "--gpus" in remedy.run_flags:
        container = replace(container, gpus="all", image_at=at + count)
    else:
        container = replace(container, shm=_SHM_OF_THE_REMEDY, image_at=at + count)
    words = (*words[:at], *remedy.run_flags, *words[at:])
    return replace(command, words=words, start=command.start + count, container=container)


def _arguments(snapshot: Snapshot, remedy: Remedy) -> list[str]:
    def is_unwanted(argument: Argument) -> bool:
        return argument.name != MODEL_TAG and argument.written in remedy.remove

    present = typed(snapshot)
    if any(map(is_unwanted, from_file(snapshot))):
        # The command line cannot take back what the file says, so the file's flags move there.
        moved = (a for a in arguments(snapshot) if a.name != CONFIG)
        present = sorted((_as_typed(snapshot, a) for a in moved), key=lambda a: a.name != MODEL_TAG)
        present = present[sum(a.name == MODEL_TAG for a in present[1:]) :]
    added = list(grouped(remedy.flags, snapshot))
    # A word without a flag is the model, which goes first.
    words = [a.written for a in added if a.problem == "stray"]
    pending = [word for a in added if a.problem != "stray" for word in a.words]
    names = {argument.name for argument in added if argument.name and not argument.keys}
    for argument in present:
        if is_unwanted(argument) or argument.name in names:
            words, pending = words + pending, []
        else:
            words += argument.words
    return words + pending


def _as_typed(snapshot: Snapshot, argument: Argument) -> Argument:
    """`vllm serve` takes `--model` from a file, and not from its command line."""
    if (
        argument.in_file
        and argument.name == "--model"
        and serving_of(snapshot).command.entry == "serve"
    ):
        return argument._replace(name=MODEL_TAG, words=argument.values)
    return argument
