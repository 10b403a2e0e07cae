"""A process of the examined interpreter that is given one step of `--deep` at a time."""

from __future__ import annotations

import json
import os
import re
import select
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from doctor.collect.runtime.context import Context
from doctor.files import read_text
from doctor.process.child import ending, start, stop

_MARK = b"vllm-doctor-trial "
_KEPT_BYTES, _KEPT_LINES = 1 << 16, 6
_POLL_SECONDS = 0.2
# What faulthandler writes on a crash, and when it is asked where a step hangs.
_STACK = r"(?m)^(?:Fatal Python error|Stack \(most recent call first\))"
QUIET = {
    **dict.fromkeys(("DO_NOT_TRACK", "HF_HUB_OFFLINE", "VLLM_NO_USAGE_STATS"), "1"),
    "PYTHONINSPECT": "",
}


class Result(NamedTuple):
    outcome: str
    detail: tuple[str, ...]
    output: tuple[str, ...] = ()


class TrialProcess:
    def __init__(self, python: str, context: Context, timeout: float) -> None:
        script = read_text(os.path.join(os.path.dirname(__file__), "trial_script.py"))
        command = [python, "-B", "-c", script, str(timeout)]
        self._timeout = timeout
        self._answers = self._output = b""
        env = {**context.env, **QUIET}
        self._process = start(command, env, context.cwd, context.account, with_input=True)
        assert self._process.stdout
        assert self._process.stderr
        self._answer_pipe = self._process.stdout.fileno()
        self._pipes = [self._answer_pipe, self._process.stderr.fileno()]

    def attempt(self, kind: str, arguments: Sequence[object]) -> Result:
        assert self._process.stdin
        self._output = b""
        deadline = time.monotonic() + self._timeout
        with suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), json.dumps([kind, arguments]).encode() + b"\n")
        while (answer := self._answer()) is None:
            if time.monotonic() > deadline:
                self._process.send_signal(signal.SIGUSR1)
                return self._ended("hung", f"It did not end within {self._timeout:g} s")
            if not self._read(_POLL_SECONDS) and self._process.poll() is not None:
                return self._ended("crashed", f"Python {ending(self._process.returncode)}")
        self._read(0)
        return Result(answer[0], tuple(answer[1]), self._last_lines(self._text()))

    def close(self) -> None:
        stop(self._process)

    def _answer(self) -> tuple[str, list[str]] | None:
        line, newline, rest = self._answers.partition(_MARK)[2].partition(b"\n")
        if not newline:
            return None
        self._answers = rest
        outcome, detail = json.loads(line)
        return outcome, detail

    def _read(self, patience: float) -> bool:
        ready = select.select(self._pipes, [], [], patience)[0]
        for pipe in ready:
            if not (chunk := os.read(pipe, _KEPT_BYTES)):
                self._pipes.remove(pipe)
            elif pipe == self._answer_pipe:
                self._answers = self._answers[-_KEPT_BYTES:] + chunk
            else:
                self._output = (self._output + chunk)[-_KEPT_BYTES:]
        return bool(ready)

    def _ended(self, outcome: str, how: str) -> Result:
        until = time.monotonic() + _POLL_SECONDS
        while self._pipes and (left := until - time.monotonic()) > 0:
            self._read(left)
        output, *stack = re.split(_STACK, self._text(), maxsplit=1)
        place = re.search(r'File "(/[^"]+)", line (\d+)', "".join(stack))
        where = (f"at {place[1]}:{place[2]}",) if place else ()
        return Result(outcome, (how, *where), self._last_lines(output))

    def _text(self) -> str:
        return self._output.decode(errors="replace")

    @staticmethod
    def _last_lines(text: str) -> tuple[str, ...]:
        return tuple(line.strip() for line in text.splitlines() if line.strip())[-_KEPT_LINES:]
