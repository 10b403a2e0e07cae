"""Our own work that may hang or crash, run in a fork against a deadline."""

from __future__ import annotations

import io
import os
import pickle
import select
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic, NoReturn, TypeVar

from doctor.process.child import GRACE_SECONDS, Crashed, NoAnswer, TimedOut, describe, ending

T = TypeVar("T")

_LENGTH_BYTES, _PIPE_BYTES = 4, 1 << 20


class _OnlyRecords(pickle.Unpickler):
    """A child may have run another user's library, which must not get to call ours."""

    def find_class(self, module: str, name: str) -> object:
        if module.startswith("doctor.snapshot.") or module in sys.modules:
            found = super().find_class(module, name) if name.isidentifier() else None
            is_data = hasattr(found, "__struct_fields__") or hasattr(found, "_fields")
            if isinstance(found, type) and is_data and found.__module__.startswith("doctor."):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no record")


class Forked(Generic[T]):
    """Takes the `steps` in a fork, which starts at once and shares what is already imported."""

    def __init__(
        self, what: str, steps: Sequence[Callable[[], T]], timeout: float, *, urgent: bool = True
    ) -> None:
        self._urgent = urgent
        self._what = what
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._awaited = len(steps)
        self._failure: NoAnswer | None = None
        self._pipe, writer = os.pipe()
        # So that the child goes on while an answer waits to be read. Only Linux has it.
        with suppress(OSError, ImportError, AttributeError):
            import fcntl

            fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        try:
            self._pid = os.fork()
        except OSError as error:
            os.close(self._pipe)
            self._pid = 0
            self._failure = NoAnswer(f"{what} could not be started: {describe(error)}")
        else:
            if self._pid == 0:
                self._serve(steps, writer)
        os.close(writer)

    def _serve(self, steps: Sequence[Callable[[], T]], writer: int) -> NoReturn:
        try:
            os.close(self._pipe)
            os.setpgid(0, 0)
            if not self._urgent:
                # With few cores, the longest work should get one to itself.
                os.nice(5)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            nowhere = os.open(os.devnull, os.O_RDWR)
            for stream in (0, 1, 2):
                os.dup2(nowhere, stream)
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with open(writer, "wb") as pipe:
                for step in steps:
                    # Ends a hung child even if the parent is killed before it can.
                    signal.setitimer(signal.ITIMER_REAL, self._timeout + GRACE_SECONDS)
                    try:
                        answer = pickle.dumps((step(), None))
                    except Exception as error:
                        answer = pickle.dumps((None, describe(error)))
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    pipe.write(len(answer).to_bytes(_LENGTH_BYTES, "little") + answer)
                    pipe.flush()
        finally:
            os._exit(0)

    def result(self) -> T:
        """That of the next step."""
        if self._failure:
            raise self._failure
        self._awaited -= 1
        value: T
        try:
            length = int.from_bytes(self._receive(_LENGTH_BYTES), "little")
            value, error = _OnlyRecords(io.BytesIO(self._receive(length))).load()
        except (
            pickle.UnpicklingError,
            AttributeError,
            EOFError,
            ImportError,
            TypeError,
            ValueError,
        ):
            self._fail(Crashed(f"{self._what} gave an answer that cannot be read"))
        if self._pid and not self._awaited:
            # It is not waited for until `close`: by then it has ended.
            _kill_group(self._pid)
        if error:
            raise NoAnswer(f"{self._what} failed: {error}")
        return value

    def _receive(self, length: int) -> bytes:
        late = TimedOut(f"{self._what} did not answer within {self._timeout:g} s")
        data = bytearray()
        while len(data) < length:
            # An answer that has begun is read, even if its deadline passed as we did other work.
            patience = max(self._deadline - time.monotonic(), GRACE_SECONDS * bool(data))
            if not select.select([self._pipe], [], [], patience)[0]:
                self._fail(late)
            if not (piece := os.read(self._pipe, min(length - len(data), _PIPE_BYTES))):
                status = self._end()
                timed_out = status == -signal.SIGALRM
                self._fail(late if timed_out else Crashed(f"{self._what} {ending(status)}"))
            data += piece
        return bytes(data)

    def _fail(self, failure: NoAnswer) -> NoReturn:
        self._end()
        self._failure = failure
        raise failure from None

    def close(self) -> None:
        self._end()

    def _end(self) -> int:
        """End the child if it still runs, and return its exit status."""
        if not self._pid:
            return 0
        pid, self._pid = self._pid, 0
        os.close(self._pipe)
        _kill_group(pid)
        # A process stuck inside a driver call cannot be killed, so the wait is bounded.
        give_up = time.monotonic() + GRACE_SECONDS
        with suppress(ChildProcessError):
            while time.monotonic() < give_up:
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    return os.waitstatus_to_exitcode(status)
                time.sleep(0.0002)
        return -signal.SIGKILL


def _kill_group(pid: int) -> None:
    # A child may not have made its own group yet.
    for kill in (os.killpg, os.kill):
        with suppress(OSError):
            kill(pid, signal.SIGKILL)
