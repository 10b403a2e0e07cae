"""Inject faults into real venvs, launches and checkpoints, and score `explain` on the output.

usage: python benchmarks/faults.py ENVS [--logs FOLDER] [--only NAME ...]

ENVS is where `scripts/build-envs.sh ENVS healthy newest` built. It needs no GPU, but a C compiler,
`ip`, `nsenter` and `unshare -r`. FOLDER keeps each output, and a fault whose output is there is not
run again. A NAME is a fault's, with or without its venv's, or a pattern such as 'weights-*'.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import cast

from timing import DOCTOR

sys.path.append(str(Path(__file__).parents[1]))
from fault_injection.catalogue import FAULTS
from fault_injection.fault import Fault
from fault_injection.running import inject
from fault_injection.scoring import Answer, Ending, complaints, counts, why_not_injected


def output_of(fault: Fault, envs: Path, logs: Path) -> tuple[Path, Ending]:
    log, ending = logs / f"{fault.label}.log", logs / f"{fault.label}.ending"
    # The ending is written last, so an interrupted run is not taken for a whole one.
    if not (log.exists() and ending.exists()):
        if not (envs / fault.env).is_dir():
            sys.exit(f"first run scripts/build-envs.sh {envs} {fault.env}")
        ending.unlink(missing_ok=True)
        print(f"running {fault.label}", file=sys.stderr, flush=True)
        ending.write_text(inject(fault, envs, logs / "cache", log))
    return log, cast(Ending, ending.read_text())


def explained(log: Path) -> Answer:
    command = [str(DOCTOR), "explain", str(log), "--format", "json"]
    run = subprocess.run(command, cwd="/", capture_output=True, text=True)
    if run.returncode not in (0, 1) or not run.stdout:
        sys.exit(f"explain ended with status {run.returncode} on {log}:\n{run.stderr[-2000:]}")
    return Answer.of(run.returncode, json.loads(run.stdout))


def score(faults: list[Fault], envs: Path, logs: Path) -> None:
    # All are run first, so that every answer is from the same state of the checkout.
    outputs = [output_of(fault, envs, logs) for fault in faults]
    scored = []
    for fault, (log, ending) in zip(faults, outputs, strict=True):
        if reason := why_not_injected(fault, ending, log.read_text(errors="replace")):
            print(f"{fault.label}: not injected: {reason}")
            continue
        scored.append((fault, answer := explained(log)))
        if wrong := complaints(fault, answer):
            print(f"{fault.label}: {'; '.join(wrong)}")
    print("\n| | count |\n|---|---|")
    for name, count in (counts(scored) | {"not injected": len(faults) - len(scored)}).items():
        print(f"| {name} | {count} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", type=Path)
    parser.add_argument("--logs", type=Path, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="NAME")
    options = parser.parse_args()
    faults = [
        fault
        for fault in FAULTS
        if any(fnmatch(fault.name, name) or fnmatch(fault.label, name) for name in options.only)
    ]
    if not faults:
        parser.error("no fault has such a name")
    with tempfile.TemporaryDirectory() as scratch:
        logs = (options.logs or Path(scratch)).resolve()
        logs.mkdir(parents=True, exist_ok=True)
        score(faults, options.envs.resolve(), logs)


if __name__ == "__main__":
    main()
