"""Remedies for a machine that is known only by its log."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from doctor.analysis.logs.context import MatchContext
from doctor.findings import Remedy
from doctor.remedies import environments, packages
from doctor.snapshot.fact import known
from doctor.snapshot.model import Snapshot

_THERE = ". On that machine, this"


def install(seen: MatchContext, summary: str, wanted: Mapping[str, str]) -> Remedy:
    """A log is anyone's text, so the names in `wanted` never come from it unchecked."""
    return packages.install(_with_a_list(seen.snapshot), summary, wanted)


def remove(seen: MatchContext, name: str, summary: str) -> Remedy:
    return packages.remove(_with_a_list(seen.snapshot), name, summary)


def another_vllm(seen: MatchContext, summary: str, specifier: str = "") -> Remedy:
    """Beside the present one, since another release brings another torch and CUDA."""
    return environments.new_venv(seen.snapshot, summary, [f"vllm{specifier}"])


def on_that_machine(summary: str, action: str = "check") -> Remedy:
    """Where the files must be read to know the right command."""
    command = ("vllm-doctor", action)
    does = "rebuilds the venv, with a rollback" if action == "fix" else "gives the exact command"
    return Remedy(f"{summary}{_THERE} {does}", (command,))


def already_there(remedy: Remedy) -> Remedy:
    """For `check --deep`, which must not send its user to `check`."""
    summary, sends_there, _ = remedy.summary.partition(_THERE)
    return Remedy(summary) if sends_there else remedy


def _with_a_list(snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, distributions=known(snapshot.distributions.value or ()))
