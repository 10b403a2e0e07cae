"""`--deep`: import vLLM for real, and try the GPUs."""

from functools import partial

from msgspec.structs import replace

from doctor.analysis.packages import installed
from doctor.app.options import Progress
from doctor.collect.deep.gpu_choice import try_the_gpus
from doctor.collect.deep.inconclusive import why_inconclusive
from doctor.collect.deep.trial_process import step_timeout
from doctor.collect.deep.trials import Trials
from doctor.collect.runtime.context import Context
from doctor.process.child import describe
from doctor.snapshot.fact import Fact, NotKnown, failed, known
from doctor.snapshot.model import Snapshot
from doctor.snapshot.trials import Trial


def with_trials(
    snapshot: Snapshot, context: Context, timeout: float, progress: Progress
) -> Snapshot:
    """Run the steps of `--deep`, and return the snapshot with their results."""
    try:
        interpreter = snapshot.interpreter.require()
        trials = Trials(
            interpreter.executable,
            context,
            step_timeout(snapshot, timeout),
            progress.trial_started,
            progress.trial_ended,
            partial(why_inconclusive, interpreter.import_path),
        )
        trials.imports(snapshot.vllm.value, installed(snapshot).get("vllm"))
        try_the_gpus(snapshot, trials)
        fact: Fact[tuple[Trial, ...]] = known(tuple(trials.done))
    except NotKnown as gap:
        fact = gap.as_fact()
    except OSError as error:
        fact = failed(f"--deep could not run: {describe(error)}")
    return replace(snapshot, deep=True, trials=fact)
