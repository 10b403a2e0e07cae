"""Run work of our own that may hang or crash in a fork, against a deadline."""

import gc
import io
import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic, NoReturn, TypeVar

from doctor.process.child import GRACE_SECONDS, PIPE_BYTES, Child, Crashed, NoAnswer, describe

T = TypeVar("T")

_LENGTH_BYTES = 4


class _OnlyRecords(pickle.Unpickler):
    """Loads our records alone: the child may have run another user's library."""

    def find_class(self, module: str, name: str) -> object:
        if module in sys.modules:
            found = super().find_class(module, name) if name.isidentifier() else None
            is_data = hasattr(found, "__struct_fields__") or hasattr(found, "_fields")
            if isinstance(found, type) and is_data and found.__module__.startswith("doctor."):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no record")


class Forked(Child, Generic[T]):
    """A fork that starts at once and runs `steps` in order. Each returns records or plain values.

    A fork that is not `urgent` runs at a lower priority.
    """

    def __init__(
        self, name: str, steps: Sequence[Callable[[], T]], timeout: float, *, urgent: bool = True
    ) -> None:
        super().__init__(name, timeout)
        self._failure: NoAnswer | None = None
        reader, writer = os.pipe()
        self._pipes = {reader: self.received}
        # So that the child goes on while an answer waits to be read. Only Linux has it.
        with suppress(OSError, ImportError, AttributeError):
            import fcntl

            fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        try:
            self._pid = os.fork()
        except OSError as error:
            self._failure = NoAnswer(f"{name} could not be started: {describe(error)}")
        else:
            # Both sides do this, so that the group exists whichever of them runs first.
            with suppress(OSError):
                os.setpgid(self._pid, self._pid)
            if self._pid == 0:
                os.close(reader)
                self._serve(steps, writer, urgent)
        os.close(writer)

    def _serve(self, steps: Sequence[Callable[[], T]], writer: int, urgent: bool) -> NoReturn:
        try:
            import resource  # Windows lacks it.

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            # It ends soon, and collecting among syntax trees would double its time.
            gc.disable()
            if not urgent:
                # With few cores, the longest work should get one to itself.
                os.nice(5)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            nowhere = os.open(os.devnull, os.O_RDWR)
            for stream in (0, 1, 2):
                os.dup2(nowhere, stream)
            with open(writer, "wb") as pipe:
                for step in steps:
                    # Ends a hung child even if the parent is killed before it can.
                    signal.setitimer(signal.ITIMER_REAL, self.timeout + GRACE_SECONDS)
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
        """Wait for the next step, and return its value. Raises `NoAnswer`.

        After a crash or a timeout, every later call raises the same error.
        """
        if self._failure:
            raise self._failure
        value: T
        try:
            length = int.from_bytes(self._receive(_LENGTH_BYTES), "little")
            value, error = _OnlyRecords(io.BytesIO(self._receive(length))).load()
        except Exception as failure:
            unreadable = Crashed(f"{self.name} gave an answer that cannot be read")
            self._failure = failure if isinstance(failure, NoAnswer) else unreadable
            self.close()
            raise self._failure from None
        if error:
            raise NoAnswer(f"{self.name} failed: {error}")
        return value

    def _receive(self, length: int) -> bytearray:
        if not self._read_until(lambda: len(self.received) >= length):
            if self.status == -signal.SIGALRM:
                raise self._timed_out()
            raise Crashed(f"{self.name} {self.ending}")
        data = self.received[:length]
        del self.received[:length]
        return data

    def _poll(self) -> int | None:
        try:
            ended, status = os.waitpid(self._pid, os.WNOHANG)
        except ChildProcessError:
            # Whoever started us ignores SIGCHLD, so no status is kept.
            return -signal.SIGKILL
        return os.waitstatus_to_exitcode(status) if ended else None
