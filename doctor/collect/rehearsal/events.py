"""Turn the events that a rehearsal sends into its record."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import convert
from msgspec.structs import replace

from doctor.collect.rehearsal.played_machine import PlayedMachine
from doctor.snapshot.log import Frame
from doctor.snapshot.rehearsal import BuiltRank, CacheLayers, Mismatch, Rehearsal
from doctor.snapshot.trials import Trial

_ABOUT_THE_GPU = re.compile(r"capabilit|\bGPUs?\b|\bsm_?\d|hardware|Hopper|Blackwell|device", re.I)
_JIT = re.compile(r"flashinfer|deep_?gemm|trtllm|nvcc|ninja", re.I)
_LONGEST_LINE = 400


class Events:
    """Follows one rehearsal. `clean` takes secrets out of a line."""

    def __init__(
        self,
        machine: PlayedMachine,
        announce: Callable[[Trial], object],
        clean: Callable[[str], str],
        excuse: Callable[[Trial], str | None],
    ) -> None:
        self._machine, self._announce, self._clean, self._excuse = machine, announce, clean, excuse
        self._open: list[str] = ["imports"]
        self._since = time.monotonic()
        self._seconds: dict[str, float] = {}
        self._skipped: dict[str, str] = {}
        self._ended: dict[str, Trial] = {}
        self._unfinished: set[str] = set()
        self._mismatch: Mismatch | None = None
        self._swap_refusal: str | None = None
        self._ranks: list[BuiltRank] = []
        self.parser: dict[str, Any] | None = None
        """The answer of `parser_script.answer`."""
        self.is_over = self._complete = False

    @property
    def stage(self) -> str:
        return self._open[-1]

    def take(self, event: dict[str, Any]) -> None:
        kind = event.pop("event")
        if kind == "stage":
            self._enter(event["open"])
        elif kind == "skipped":
            self._skipped.setdefault(event["stage"], event["reason"])
        elif kind == "parser":
            self.parser = event
            if event["rejection"]:
                self._skipped["arguments"], self.is_over = "vLLM's parser rejects them", True
        elif kind == "swap":
            self._swap_refusal = event["refusal"]
        elif kind == "built":
            self._ranks.append(_built(event))
        elif kind == "failed":
            self._enter(event["open"])
            frames = [Frame(*frame) for frame in event.get("frames", ())]
            self.fail(event["outcome"], event["lines"], event.get("doubt"), frames)
            if self._ended[self.stage].failed and (found := convert(event, Mismatch)) != Mismatch():
                self._mismatch = found
        else:
            self.is_over, self._complete = True, event["answered"]

    def fail(
        self,
        outcome: str,
        lines: Sequence[str],
        doubt: str | None,
        frames: Sequence[Frame] = (),
        output: Sequence[str] = (),
    ) -> None:
        """Record a failure in the current stage. With a `doubt`, it is not checked instead."""
        place = [f"at {frame.path}:{frame.number}" for frame in frames[-1:]]
        trial = Trial("rehearsal", self.stage, (), outcome, self._cleaned([*lines, *place]))
        needs_this_gpu = self.stage == "backend" or _ABOUT_THE_GPU.search(" ".join(lines))
        if self._machine.assumed and needs_this_gpu and self.stage != "imports":
            doubt = doubt or "the GPU is only assumed"
        if self._machine.elsewhere and self.stage != "imports" and _JIT.search(" ".join(lines)):
            doubt = doubt or "that depends on the compilers of the launch's own host"
        if doubt := doubt or self._excuse(trial):
            detail = self._cleaned([doubt, *trial.detail])
            trial = replace(trial, outcome="skipped", detail=detail, inconclusive=True)
        else:
            trial = replace(trial, frames=tuple(frames), output=self._cleaned(output))
            self.is_over = True
        self._ended.setdefault(self.stage, trial)
        self._unfinished.update(self._open[:-1])
        if trial.failed:
            self._ended[self.stage] = trial

    def record(self) -> Rehearsal:
        self._enter(self._open)
        stages = []
        for name in dict.fromkeys([*self._seconds, *self._skipped]):
            trial = Trial("rehearsal", name, outcome="passed")
            if name in self._skipped:
                trial = replace(
                    trial, outcome="skipped", detail=self._cleaned([self._skipped[name]])
                )
            elif name in self._unfinished and name not in self._ended:
                continue
            seconds = round(self._seconds.get(name, 0), 1)
            stages.append(replace(self._ended.get(name, trial), seconds=seconds))
        stages.sort(key=lambda trial: trial.failed)
        unmeasured = self._ended.keys() - {"api", "chat", "adapters"} or "sizes" in self._skipped
        return Rehearsal(
            tuple(stages),
            self._machine.gpus[0].name,
            self._machine.assumed,
            self._complete,
            self._mismatch,
            () if unmeasured else tuple(self._ranks),
            self._swap_refusal,
        )

    def _enter(self, under_way: Sequence[str]) -> None:
        now = time.monotonic()
        if self._seconds:
            self._seconds[self.stage] += now - self._since
            self._since = now
        self._open = list(under_way)
        if self.stage not in self._seconds:
            self._seconds[self.stage] = 0
            self._announce(Trial("rehearsal", self.stage))

    def _cleaned(self, lines: Sequence[str]) -> tuple[str, ...]:
        return tuple(self._clean(line)[:_LONGEST_LINE] for line in lines)


def _built(event: dict[str, Any]) -> BuiltRank:
    layers = event.pop("cache")
    alike = Counter(convert({**layer, "count": 1}, CacheLayers) for layer in layers or ())
    cache = tuple(replace(kind, count=count) for kind, count in alike.items())
    return replace(convert(event, BuiltRank), cache=None if layers is None else cache)
