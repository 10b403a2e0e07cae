"""Whether a new venv may replace the old one."""

import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from doctor.analysis.link_faults import FaultKind, known_faults_of
from doctor.analysis.packages import installed
from doctor.analysis.rehearsal import described_gap, left_out, played
from doctor.causes.driver import no_gpu_visible
from doctor.collect.deep.gpu_choice import try_the_gpus
from doctor.collect.deep.trials import Trials
from doctor.collect.rehearsal.rehearse import Rehearser
from doctor.collect.runtime.context import Context
from doctor.findings import Diagnosis, Severity, Tag
from doctor.remedies.instructions import Instructions
from doctor.repair.errors import RepairError
from doctor.repair.findings import errors
from doctor.repair.inspection import InspectedEnv
from doctor.repair.venvs.accounts import user_name
from doctor.snapshot.fact import NotKnown, absent
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import main_extensions
from doctor.snapshot.rehearsal import Rehearsal
from doctor.snapshot.trials import Trial

IMPORT_TIMEOUT = 600.0
"""Seconds for each step. With no bytecode and a network disk, importing vLLM takes minutes."""
_NO_LOADING: tuple[FaultKind, ...] = ("companion-abi", "no-cuda")


def require_passing_check(new: InspectedEnv, before: Diagnosis | None, *, force: bool) -> None:
    """Raise if the new venv has an error in its packages, or would break what works.

    `before` is the diagnosis of the vLLM that would be replaced.
    """
    no_gpu = no_gpu_visible.cause.id
    had = {finding.id for finding in errors(before)} if before else set()
    stopping = [
        finding
        for finding in errors(new.report)
        if Tag.FIXED_BY_PACKAGES in finding.tags
        or (not force and Tag.INCOMPATIBLE_MACHINE in finding.tags)
        # It would break what works.
        or (not force and before and finding.id != no_gpu and had <= {no_gpu})
    ]
    if stopping:
        details = [f"{finding.id}: {finding.title}" for finding in stopping]
        raise RepairError("the new venv does not pass the check", details=details)


def unloadable_packages(snapshot: Snapshot) -> dict[str, tuple[str, bool]]:
    """Return, by package, why it does not load with this torch, and whether that stops vLLM."""
    faults = [fault for cause in _NO_LOADING for fault in known_faults_of(snapshot, cause)]
    return {
        fault.binary.package: (fault.evidence, fault.severity is Severity.ERROR)
        for fault in reversed(faults)
        if fault.severity is not Severity.INFO
    }


class RehearsalFailed(RepairError):
    """The new venv imports vLLM, and its server does not start."""

    def __init__(self, rehearsal: Rehearsal, stage: Trial) -> None:
        step = Instructions("To take the new venv without a rehearsal, add --quick")
        message = f"in a rehearsal, {stage.name} fails in the new venv"
        super().__init__(message, details=stage.detail, next_steps=[step])
        self.rehearsal = rehearsal


class Verifier(NamedTuple):
    """Runs a venv's own code, to see whether it works."""

    snapshot: Snapshot
    context: Context
    say: Callable[[str], object]

    def verify(self, *, quick: bool, force: bool) -> str:
        """Raise `RepairError`, or return how the venv has been verified, for the report.

        With `force`, it is meant for another machine, so nothing is asked of these GPUs.
        """
        python = self.snapshot.interpreter.require().executable
        trials = Trials(python, self.context, IMPORT_TIMEOUT, lambda _: None, self._record)
        parts = [self._imports(trials)]
        if quick:
            return f"{parts[0]}; with --quick, nothing was rehearsed and no kernel was launched"
        unplayed = replace(self.snapshot, gpus=absent("it is for another machine"))
        parts.append((self._replace(snapshot=unplayed) if force else self)._rehearsed())
        parts.append("no kernel was launched, with --force" if force else self._kernel(trials))
        return "; ".join(parts)

    def rehearse(self) -> Rehearsal:
        """Rehearse a tiny model. Raises `NotKnown` if this vLLM cannot be rehearsed."""
        rehearser = Rehearser(self.snapshot, self.context, IMPORT_TIMEOUT, self._indented)
        return rehearser.tiny_model()

    def _imports(self, trials: Trials) -> str:
        snapshot, account = self.snapshot, self.context.account
        vllm, began = snapshot.vllm.value, time.monotonic()
        as_whom = f", as {user_name(account.uid)}" if account else ""
        try:
            trials.imports(vllm, installed(snapshot).get("vllm"))
        except PermissionError as error:
            python = snapshot.interpreter.require().executable
            raise RepairError(f"{python} cannot be run{as_whom}: {error.strerror}") from None
        self.say(f"The imports took {time.monotonic() - began:.2f} s")
        done = trials.done
        main = [t for t in done if t.kind == "extension" and t.module in main_extensions(vllm)]
        needed = [t for t in done if t.kind == "import" and t.subject in installed(snapshot)]
        for trial in (*needed, *main):
            if trial.failed and not _lacks_driver(trial):
                message = f"{trial.name} fails in the new venv{as_whom}"
                raise RepairError(message, details=trial.detail[:10])
        if any(trial.outcome == "skipped" or _lacks_driver(trial) for trial in main):
            return (
                f"statically, and by importing torch{as_whom}: with no driver, vLLM's extension "
                "cannot load"
            )
        loading = " and loading its extension" if main else ""
        return f"by the check, and by importing vLLM{loading}{as_whom}"

    def _rehearsed(self) -> str:
        try:
            rehearsal = self.rehearse()
        except NotKnown as gap:
            return f"nothing was rehearsed: {gap.reason}"
        if stage := rehearsal.failure:
            raise RehearsalFailed(rehearsal, stage)
        return summary(rehearsal)

    def _kernel(self, trials: Trials) -> str:
        before = len(trials.done)
        try_the_gpus(self.snapshot, trials, most=1)
        steps = trials.done[before:]
        if ran := next((t for t in steps if t.kind == "kernel" and t.outcome == "passed"), None):
            return f"{ran.name} was launched, and gave the right result"
        if failure := next((t for t in steps if t.failed), None):
            if failure.kind == "kernel":
                message = f"{failure.name} fails in the new venv"
                step = Instructions("For another machine, --force builds it all the same")
                raise RepairError(message, details=failure.detail, next_steps=[step])
            return f"no kernel was launched: {failure.name} fails ({failure.reason})"
        return f"no kernel was launched: {steps[-1].reason}"

    def _record(self, trial: Trial) -> None:
        self._indented(f"{trial.name}: {trial.outcome} ({trial.seconds:.1f} s)")

    def _indented(self, line: str) -> None:
        self.say(f"  {line}")


def summary(rehearsal: Rehearsal) -> str:
    """Describe a rehearsal of the tiny model that found no failure."""
    if gaps := left_out(rehearsal):
        return f"a rehearsal {described_gap(gaps[0])}"
    return f"a rehearsal started its server with a tiny model, {played(rehearsal)}"


def _lacks_driver(trial: Trial) -> bool:
    return "libcuda.so.1" in " ".join(trial.detail)
