"""Call functions of a script inside the examined interpreter.

This is the one protocol for running that environment's code. The interpreter runs
`session_script.py`, which loads a script of ours and then answers one call at a time. A script
uses the standard library alone, runs on CPython 3.8 and up, and is named `*_script.py`. Its
functions take and return values that `ast.literal_eval` can read. A long one can pass values
on as it goes, to the global function `tell`, and gets the whole timeout again after each.
"""

import ast
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from doctor.files import read_text
from doctor.process.child import Crashed, NoAnswer
from doctor.process.program import Account, Program

_SERVER = os.path.join(os.path.dirname(__file__), "session_script.py")
_ANSWER = re.compile(rb"\nvllm-doctor-answer (.*)\n")
# What faulthandler writes on a crash, and when it is asked where a call hangs.
_STACK = r"(?m)^(?:Fatal Python error|Stack \(most recent call first\))"
_STACK_SECONDS = 0.2


class Raised(NoAnswer):
    """The function raised an exception. The session can go on."""

    def __init__(self, lines: list[str]) -> None:
        super().__init__(lines[0])
        self.lines = lines
        """The start of the innermost error's message, and then `at FILE:LINE`."""


class Session(Program):
    """A process of the interpreter `python` that has loaded the script at the path `script`.

    The working directory is not on its import path, and it writes no bytecode. With
    `site=False` it starts as `python -S`, so that none of its packages or `.pth` files runs.
    """

    _stdin = subprocess.PIPE

    def __init__(
        self,
        python: str,
        script: str,
        timeout: float,
        env: Mapping[str, str],
        cwd: str,
        account: Account | None = None,
        *,
        site: bool = True,
    ) -> None:
        flags = ["-B"] if site else ["-S", "-B"]
        # As text, since another user may not be able to read our files.
        command = [python, *flags, "-c", read_text(_SERVER), read_text(script), str(timeout)]
        super().__init__(command, timeout, env, cwd, account)

    def call(self, function: str, *arguments: object) -> Any:
        """Return what the script's `function` returns. Each call has the whole timeout.

        Raises `Raised`, `TimedOut`, `Crashed`, or `NoAnswer` if Python cannot be started.
        """
        self.send(function, *arguments)
        return self.receive()

    def send(self, function: str, *arguments: object) -> None:
        """Call the script's `function`, and do not wait."""
        self._errors.clear()
        if self._pid and self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.write(f"{(function, arguments)!a}\n".encode())

    def receive(self) -> Any:
        """Return the next value that the function tells or returns. Raises as `call` does."""
        self._deadline = time.monotonic() + self.timeout
        self._read_output_until(lambda: _ANSWER.search(self.received))
        if not (answer := _ANSWER.search(self.received)):
            raise Crashed(f"{self.name} {self.ending}")
        value, error = ast.literal_eval(answer[1].decode())
        del self.received[: answer.end()]
        self._read(0)
        if error:
            raise Raised(error)
        return value

    def log(self) -> str:
        """Return the end of what the last call printed, without any stack dump."""
        return re.split(_STACK, self._errors.decode(errors="replace"))[0]

    def stopped_at(self) -> list[str]:
        """After a crash or a timeout, return the line `at FILE:LINE`, if Python tells it."""
        if not self._has_ended():
            self._process.send_signal(signal.SIGUSR1)
        until = time.monotonic() + _STACK_SECONDS
        while self._pipes and (left := until - time.monotonic()) > 0:
            self._read(left)
        stack = self._errors.decode(errors="replace").removeprefix(self.log())
        place = re.search(r'File "(/[^"]+)", line (\d+)', stack)
        return [f"at {place[1]}:{place[2]}"] if place else []

    def close(self) -> None:
        if self._pid and self._process.stdin:
            self._process.stdin.close()
        super().close()
