"""`--deep`: choose what to try, and show the progress."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from msgspec.structs import replace

from doctor.analysis.gpus import is_in_use, visible_gpus
from doctor.analysis.packages import installed
from doctor.analysis.stack import require_nvidia
from doctor.collect.deep.trials import Trials
from doctor.collect.runtime.context import Context
from doctor.process.child import describe
from doctor.snapshot.fact import Fact, NotKnown, failed, known
from doctor.snapshot.machine import Gpu
from doctor.snapshot.model import Snapshot
from doctor.snapshot.trials import Trial
from doctor.text import printable


def with_trials(snapshot: Snapshot, context: Context, timeout: float) -> Snapshot:
    try:
        python = snapshot.interpreter.require().executable
        trials = Trials(python, context, timeout, _announce, _record)
        trials.imports(snapshot.vllm.value, installed(snapshot).get("vllm"))
        if idle := list(_idle_gpus(snapshot, trials)):
            trials.on_gpus(snapshot.vllm.value, idle)
        fact: Fact[tuple[Trial, ...]] = known(tuple(trials.done))
    except NotKnown as gap:
        fact = Fact("unknown", reason=gap.reason, failed=gap.failed)
    except OSError as error:
        fact = failed(f"--deep could not run: {describe(error)}")
    return replace(snapshot, deep=True, trials=fact)


def _idle_gpus(snapshot: Snapshot, trials: Trials) -> Iterator[Gpu]:
    """Notes why each of the others is passed over."""
    try:
        require_nvidia(snapshot)
        if not (gpus := visible_gpus(snapshot)):
            raise NotKnown("no GPU is visible")
        if not trials.passed(Trial("import", "torch")):
            raise NotKnown("importing torch failed")
    except NotKnown as gap:
        trials.skip(Trial("cuda"), gap.reason)
        return
    for gpu in gpus:
        if is_in_use(gpu) or gpu.mig or not gpu.uuid:
            why = "is in use" if is_in_use(gpu) else "is in MIG mode" if gpu.mig else "has no UUID"
            trials.skip(Trial("kernel", gpus=(gpu.index,)), f"GPU {gpu.index} {why}")
        else:
            yield gpu


def _announce(trial: Trial) -> None:
    print(f"deep: {printable(trial.name)} ... ", end="", file=sys.stderr, flush=True)


def _record(trial: Trial) -> None:
    print(f"{trial.outcome} ({trial.seconds:.1f} s)", file=sys.stderr, flush=True)
