"""Diagnose an environment as it would be once `fix` has overridden the variables that it can."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.packages import installed_if_known
from doctor.collect.environment.distributions import read_distributions
from doctor.collect.gather import gather
from doctor.collect.runtime.context import Context
from doctor.collect.runtime.venv_variables import read_overrides, site_folders, with_overrides
from doctor.engine.diagnose import diagnose
from doctor.files import list_folder
from doctor.findings import Diagnosis
from doctor.repair.findings import roots
from doctor.repair.locks.lock import linux_markers
from doctor.repair.plan import VariableChange
from doctor.repair.variables import change_for
from doctor.snapshot.fact import known
from doctor.snapshot.model import Snapshot
from doctor.snapshot.python import Interpreter

_MOST_ROUNDS = 4


class InspectedEnv(NamedTuple):
    """An environment's snapshot and diagnosis, as they would be with `variables` applied."""

    snapshot: Snapshot
    report: Diagnosis
    variables: tuple[VariableChange, ...] = ()


class Inspector(NamedTuple):
    """Runs the checks of `vllm-doctor check` on the old venv and on the new one."""

    context: Context
    timeout: float
    expected_gpus: int | None = None

    def inspect(self, python: str, after: Sequence[VariableChange] = ()) -> InspectedEnv:
        snapshot = gather(python, self._after(after), timeout=self.timeout)
        snapshot = replace(snapshot, expected_gpus=self.expected_gpus)
        return InspectedEnv(snapshot, diagnose(snapshot), tuple(after))

    def inspect_with_overrides(self, python: str, ask: Callable[[str], bool]) -> InspectedEnv:
        """Inspect an environment, and override each variable that a finding's remedy sets.

        A wrong path can hide or cause other findings, so it is inspected again after each override.
        """
        inspected, seen = self.inspect(python), set()
        for _ in range(_MOST_ROUNDS):
            target = inspected.snapshot.target.value
            own = read_overrides(target.environment) if target and target.environment else []
            env = with_overrides(self._after(inspected.variables), own).env
            for finding in roots(inspected.report):
                if (finding.id, finding.title) not in seen:
                    seen.add((finding.id, finding.title))
                    if change := change_for(finding, env, inspected.snapshot, ask):
                        inspected = self.inspect(python, [*inspected.variables, change])
                        break
            else:
                break
        return inspected

    def _after(self, changes: Sequence[VariableChange]) -> Context:
        return with_overrides(self.context, [o for change in changes for o in change.overrides])


def own_site(snapshot: Snapshot) -> Path | None:
    """Return a venv's site-packages folder, or None for any other environment.

    If it has several, as after its Python was replaced, this is the one that holds vLLM.
    """
    target = snapshot.target.value
    if not (target and target.kind == "venv" and target.environment):
        return None
    interpreter = snapshot.interpreter.value
    in_use = interpreter.import_path if interpreter else ()

    def rank(site: str) -> tuple[bool, bool]:
        return any(name.startswith("vllm-") for name in list_folder(site)), site in in_use

    sites = site_folders(target.environment)
    return Path(max(sites, key=rank)) if sites else None


def with_stranded_packages(snapshot: Snapshot) -> Snapshot:
    """Add the packages of a venv whose Python is gone, or is now another version."""
    site, host = own_site(snapshot), snapshot.host.value
    interpreter = snapshot.interpreter.value
    seen = interpreter and site and str(site) in interpreter.import_path
    if site is None or seen or "vllm" in installed_if_known(snapshot):
        return snapshot
    python = re.sub(r"[^\d.]", "", site.parent.name)
    markers = linux_markers(python, (host and host.machine) or "x86_64")
    former = Interpreter("", python, "venv", str(site.parents[2]), markers, (str(site),))
    return replace(
        snapshot, interpreter=known(former), distributions=known(read_distributions(former))
    )
