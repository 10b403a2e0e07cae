"""Run the steps in order. One that fails or hangs is reported, and the rest go on."""

import argparse
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from doctor.snapshot.fact import NotKnown
from try_gpu import against_nvidia_smi, against_torch, deep_steps, facts, kernels, record, stand_ins
from try_gpu.results import Results, Skipped
from try_gpu.subject import Subject

Step = Callable[[Subject, Results], None]

# With the seconds that each may take. Those that may hang a GPU come last.
STEPS: tuple[tuple[str, Step, int], ...] = (
    ("The doctor's facts and findings", facts.run, 90),
    ("Recording NVML's answers as a rig", record.run, 90),
    ("Against nvidia-smi", against_nvidia_smi.run, 150),
    ("Against torch", against_torch.run, 120),
    ("The stand-ins of a rehearsal", stand_ins.run, 90),
    ("Kernels from nvcc", kernels.run, 150),
    ("The steps of --deep", deep_steps.run, 180),
)
TOTAL_SECONDS = 420


class OutOfTime(BaseException):
    """Not an `Exception`, which the doctor's probes would turn into an unknown fact."""


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rig")
    options = parser.parse_args()
    results, began = Results(options.folder.absolute()), time.monotonic()
    results.say(f"Python {sys.version.split()[0]}, {sys.executable}")
    if options.rig:
        results.say(f"No real GPU is used: the rig {options.rig} stands in.")
    with tempfile.TemporaryDirectory() as scratch:
        subject = Subject(options.rig, Path(scratch))
        for title, step, seconds in STEPS:
            results.say(f"\n{title}")
            left = TOTAL_SECONDS - (time.monotonic() - began)
            run_step(title, step, min(seconds, left), subject, results)
    counts = ", ".join(f"{results.counts[name]} {name}" for name in ("ok", "FAILED", "skipped"))
    results.say(f"\n{counts}, in {time.monotonic() - began:.0f} s. See {results.folder}")
    return 1 if results.counts["FAILED"] else 0


def run_step(title: str, step: Step, seconds: float, subject: Subject, results: Results) -> None:
    if seconds <= 0:
        results.judge(False, f"{title}: no time is left for it")
        return
    signal.signal(signal.SIGALRM, _out_of_time)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            step(subject, results)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except (Skipped, NotKnown) as reason:
        results.skip(title, str(reason))
    except OutOfTime:
        results.judge(False, f"{title}: it did not end within {seconds:.0f} s")
    except Exception:
        results.judge(False, f"{title}:\n{traceback.format_exc()}")


def _out_of_time(*_: object) -> NoReturn:
    raise OutOfTime
