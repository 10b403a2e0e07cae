"""Run a rehearsal in a process of the examined interpreter, and follow it to its end."""

import os
import re
import signal
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from doctor.analysis.stack import require_nvidia
from doctor.collect.deep.inconclusive import why_inconclusive
from doctor.collect.rehearsal.events import Events
from doctor.collect.rehearsal.played_machine import PlayedMachine, played_machine, stub_libcuda
from doctor.collect.rehearsal.scratch import PACKAGE, Scratch, scratch_for
from doctor.collect.runtime.context import Context
from doctor.process.child import Crashed, NoAnswer, TimedOut, describe
from doctor.process.session import Session
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.log import Frame
from doctor.snapshot.model import Snapshot
from doctor.snapshot.rehearsal import Rehearsal
from doctor.text import without_colors

_SCRIPT = os.path.join(os.path.dirname(__file__), "start_script.py")
_KEPT_LINES = 6
# Elsewhere native code is given tensors without data, or waits for ranks that are only played.
_WITHOUT_THE_GPU = ("imports", "arguments", "configuration", "tokenizer", "processor")
_ON_THE_NETWORK = re.compile(r"/(?:socket|ssl|_backends/sync|huggingface_hub/.*|urllib3/.*)\.py")


class Rehearsed(NamedTuple):
    """The record of a rehearsal, and what vLLM's parser said on the way, if it came so far."""

    record: Rehearsal
    parser: dict[str, Any] | None


class Rehearser(NamedTuple):
    """Rehearses in the environment of `snapshot`. `timeout` holds for each stage."""

    snapshot: Snapshot
    context: Context
    timeout: float
    say: Callable[[str], object]
    hide_secrets: Callable[[str], str] = str
    """Takes those of the launch's arguments out of a line."""

    def tiny_model(self) -> Rehearsal:
        """Serve a generated model on the first GPU, with no network. Raises `NotKnown`."""
        return self.launch("serve", None, played_machine(self.snapshot)).record

    def launch(
        self, entry: str, arguments: Sequence[str] | None, machine: PlayedMachine
    ) -> Rehearsed:
        """`entry` is `serve` or `module`. Raises `NotKnown` if this vLLM cannot be rehearsed."""
        require_nvidia(self.snapshot)
        vllm, interpreter = self.snapshot.vllm.require(), self.snapshot.interpreter.require()
        start = "cli/main" if entry == "serve" else "openai/api_server"
        if not (os.path.isfile(f"{vllm.path}/entrypoints/{start}.py") and _has_a_worker(vllm.path)):
            raise NotKnown("this vLLM has no server that can be rehearsed")
        events = Events(
            machine,
            lambda stage: self.say(f"rehearsal: {stage.name}"),
            lambda line: self.hide_secrets(self.context.without_private(without_colors(line))),
            partial(why_inconclusive, interpreter.import_path),
        )
        try:
            with scratch_for(self.context, offline=arguments is None) as scratch:
                plan = plan_for(scratch, machine, stub_libcuda(vllm))
                words = [scratch.tiny_model] if arguments is None else list(arguments)
                with self.session(_SCRIPT, scratch) as session:
                    plan |= {"entry": entry, "arguments": words}
                    session.send("rehearse", scratch.folder, PACKAGE, plan)
                    follow(session, events)
        except (OSError, NoAnswer) as error:
            why = self.context.without_private(describe(error))
            raise NotKnown(f"the rehearsal could not start: {why}", failed=True) from None
        return Rehearsed(events.record(), events.parser)

    def session(self, script: str, scratch: Scratch) -> Session:
        python, context = self.snapshot.interpreter.require().executable, self.context
        return Session(python, script, self.timeout, scratch.env, context.cwd, context.account)


def plan_for(scratch: Scratch, machine: PlayedMachine, libcuda: bytes) -> dict[str, Any]:
    """Return what `child/launch.py` needs for its stand-ins."""
    files = {"caches": [scratch.hub_cache], "tiny_model": scratch.tiny_model, "libcuda": libcuda}
    return machine.as_plan() | files | {"offline": scratch.offline}


def follow(session: Session, events: Events) -> None:
    """Pass on the events of one rehearsal, until it ends, crashes or hangs."""
    try:
        while not events.is_over:
            events.take(session.receive())
    except TimedOut:
        line = f"It did not end within {session.timeout:g} s"
        _lost(session, events, "hung", line)
    except Crashed:
        _lost(session, events, "crashed", f"Python {session.ending}")


def _lost(session: Session, events: Events, outcome: str, line: str) -> None:
    output = [text.strip() for text in session.log().splitlines() if text.strip()][-_KEPT_LINES:]
    places = [place.removeprefix("at ").rpartition(":") for place in session.stopped_at()]
    frames = [Frame(path, int(number)) for path, _, number in places]
    doubt = None
    if session.status == -signal.SIGKILL:
        doubt = "the rehearsal was killed, as by a limit on memory"
    elif any(_ON_THE_NETWORK.search(frame.path) for frame in frames):
        doubt = "the network did not answer"
    elif events.stage not in _WITHOUT_THE_GPU or re.search(r"libcuda|\bcu[A-Z]", "".join(output)):
        doubt = "a stand-in may be the cause"
    events.fail(outcome, [line], doubt, frames, output)


def _has_a_worker(vllm: str) -> bool:
    return any(os.path.isdir(f"{vllm}/{folder}") for folder in ("v1/worker", "worker"))
