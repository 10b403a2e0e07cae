#!/usr/bin/env python3
"""Rehearse each text-generation architecture in the registry of an installed vLLM.

Each gets transformers' default configuration with few layers, and the headers of the checkpoint
that transformers would save. docs/rehearsal.md has the figures.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from sweep_additions import additions

from doctor.collect.gather import gather
from doctor.collect.rehearsal.events import Events
from doctor.collect.rehearsal.played_machine import PlayedMachine, played_machine, stub_libcuda
from doctor.collect.rehearsal.rehearse import Rehearsed, Rehearser, follow, plan_for
from doctor.collect.rehearsal.scratch import PACKAGE, scratch_for
from doctor.collect.runtime.context import Context
from doctor.data.timeouts import DEEP_STEP
from doctor.process.session import Raised, Session
from doctor.snapshot.rehearsal import Rehearsal

_SCRIPT = str(Path(__file__).with_name("sweep_registry_script.py"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an environment with vLLM")
    parser.add_argument("architectures", nargs="*", help="only these")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--frames", type=int, default=0, help="show so many of each traceback")
    parser.add_argument("--defaults-only", action="store_true", help="add no missing setting")
    options = parser.parse_intermixed_args()
    context = Context.current()
    snapshot = gather(options.python, context)
    # As if it were activated: vLLM looks for ninja.
    folder = Path(snapshot.interpreter.require().executable).parent
    context = context._replace(env={**context.env, "PATH": f"{folder}:{context.env['PATH']}"})
    rehearser = Rehearser(snapshot, context, DEEP_STEP, lambda _: None)
    machine = played_machine(rehearser.snapshot)
    processes = [Imported(rehearser, machine) for _ in range(options.jobs)]
    names = options.architectures or processes[0].session.call("architectures")
    waiting = iter(names)
    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = [pool.submit(_sweep, vllm, waiting, options) for vllm in processes]
    counts = sum((job.result() for job in jobs), Counter[str]())
    tried = len(names) - counts["no default"]
    print(f"\n{len(names)} architectures, of which {tried} have a default configuration")
    for verdict in ("rehearsed", "not checked", "error"):
        print(f"{counts[verdict]:4} {verdict}")
    print(
        f"The model was built for {counts['built']} ({counts['built'] / (tried or 1):.0%})", end=""
    )
    print(f", and the checkpoint was loaded for {counts['loaded']}")
    return 0


class Imported:
    """A process that has imported vLLM with the stand-ins, and that forks for each rehearsal."""

    def __init__(self, rehearser: Rehearser, machine: PlayedMachine) -> None:
        self._rehearser, self._machine = rehearser, machine
        self._resources = ExitStack()
        self._session: Session | None = None

    @property
    def session(self) -> Session:
        if self._session is None:
            rehearser, enter = self._rehearser, self._resources.enter_context
            scratch = enter(scratch_for(rehearser.context, offline=True))
            plan = plan_for(scratch, self._machine, stub_libcuda(rehearser.snapshot.vllm.require()))
            self._session = enter(rehearser.session(_SCRIPT, scratch))
            self._session.call("prepare", scratch.folder, PACKAGE, plan)
        return self._session

    def rehearse(self, arguments: Sequence[str]) -> Rehearsed:
        events = Events(self._machine, repr, str, lambda _: None)
        self.session.send("rehearse", list(arguments))
        follow(self.session, events)
        record = events.record()
        if not events.is_over or any(t.outcome in ("hung", "crashed") for t in record.stages):
            self.close()
        else:
            while self.session.receive() is not None:
                pass
        return Rehearsed(record, events.parser)

    def close(self) -> None:
        self._resources.close()
        self._session = None


def _sweep(vllm: Imported, waiting: Iterator[str], options: argparse.Namespace) -> Counter[str]:
    counts: Counter[str] = Counter()
    with closing(vllm):
        for name in waiting:
            settings, flags = ({}, ()) if options.defaults_only else additions(name)
            try:
                folder = vllm.session.call("write_model", name, settings)
            except Raised as error:
                counts["no default"] += 1
                print(f"{name}: no default: {error.lines[0][:100]}", flush=True)
                continue
            counts.update(_report(name, vllm.rehearse([folder, *flags]).record, options.frames))
    return counts


def _report(name: str, record: Rehearsal, frames: int) -> list[str]:
    unclear = any(stage.inconclusive for stage in record.stages)
    verdict = "error" if record.failure else "not checked" if unclear else "rehearsed"
    lines = [f"{name}: {verdict}"]
    for stage in record.stages:
        if stage.outcome != "passed":
            lines.append(f"  {stage.name}: {' | '.join(stage.detail)}")
            lines += [f"    {f.path}:{f.number} {f.code}" for f in stage.frames[::-1][:frames]]
    lines += [f"  {record.mismatch}"] if record.mismatch else []
    print("\n".join(lines), flush=True)
    reached = {"built": record.passed("model"), "loaded": record.passed("checkpoint")}
    return [verdict, *(word for word, is_so in reached.items() if is_so)]


if __name__ == "__main__":
    sys.exit(main())
