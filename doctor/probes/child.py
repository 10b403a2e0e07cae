"""Work that may hang or crash, run in another process against a deadline."""

from __future__ import annotations

import io
import os
import pickle
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Generic, NamedTuple, NoReturn, TypeVar

T = TypeVar("T")

_GRACE_SECONDS = 1.0
_MAX_OUTPUT = 1 << 20


class NoAnswer(Exception):
    """The child crashed, raised or ran out of time."""


class TimedOut(NoAnswer):
    pass


class Crashed(NoAnswer):
    pass


class Account(NamedTuple):
    """Another user, whose programs and libraries must not run with our rights."""

    uid: int
    gid: int
    groups: tuple[int, ...]

    def assume(self) -> None:
        os.setgroups(self.groups)
        os.setgid(self.gid)
        os.setuid(self.uid)


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"


def ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"crashed ({signal.strsignal(-status)})"


def _read_until_closed(pipes: Sequence[int], deadline: float, limit: int) -> list[bytes] | None:
    """Return what each pipe held, or None at the deadline or past `limit` bytes."""
    received = {pipe: bytearray() for pipe in pipes}
    waiting = list(pipes)
    while waiting:
        ready, _, _ = select.select(waiting, [], [], max(deadline - time.monotonic(), 0))
        if not ready:
            return None
        for pipe in ready:
            if chunk := os.read(pipe, 1 << 16):
                received[pipe] += chunk
                if len(received[pipe]) > limit:
                    return None
            else:
                waiting.remove(pipe)
        if time.monotonic() > deadline + _GRACE_SECONDS:
            return None
    return [bytes(data) for data in received.values()]


def _kill_group(pid: int) -> None:
    # A child may not have made its own group yet.
    for kill in (os.killpg, os.kill):
        with suppress(OSError):
            kill(pid, signal.SIGKILL)


class _OnlyFacts(pickle.Unpickler):
    """A child may have run another user's library, which must not get to call ours."""

    def find_class(self, module: str, name: str) -> object:
        if module.startswith("doctor.snapshot.") or module == "doctor.probes.nvml_query":
            found = super().find_class(module, name) if name.isidentifier() else None
            is_data = hasattr(found, "__struct_fields__") or hasattr(found, "_fields")
            if isinstance(found, type) and is_data:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no fact")


class Forked(Generic[T]):
    """Calls `work` in a fork, which starts at once and shares what is already imported."""

    def __init__(self, what: str, work: Callable[[], T], timeout: float) -> None:
        self._what = what
        self._unborn = ""
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._pipe, writer = os.pipe()
        try:
            self._pid = os.fork()
        except OSError as error:
            os.close(self._pipe)
            self._pid, self._unborn = 0, f"{what} could not be started: {describe(error)}"
            os.close(writer)
            return
        if self._pid == 0:
            self._serve(work, writer)
        os.close(writer)

    def _serve(self, work: Callable[[], T], writer: int) -> NoReturn:
        try:
            os.close(self._pipe)
            os.setpgid(0, 0)
            # Ends a hung child even if the parent is killed before it can.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, self._timeout + _GRACE_SECONDS)
            nowhere = os.open(os.devnull, os.O_RDWR)
            for stream in (0, 1, 2):
                os.dup2(nowhere, stream)
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            try:
                answer = pickle.dumps((work(), None))
            except Exception as error:
                answer = pickle.dumps((None, describe(error)))
            signal.setitimer(signal.ITIMER_REAL, 0)
            with open(writer, "wb") as pipe:
                pipe.write(answer)
        finally:
            os._exit(0)

    def result(self) -> T:
        if self._unborn:
            raise NoAnswer(self._unborn)
        try:
            answer = self._receive()
        finally:
            status = self._end()
        if answer is None or status == -signal.SIGALRM:
            raise TimedOut(f"{self._what} did not answer within {self._timeout:g} s")
        if not answer:
            raise Crashed(f"{self._what} {ending(status)}")
        value: T
        try:
            value, error = _OnlyFacts(io.BytesIO(answer)).load()
        except (pickle.UnpicklingError, EOFError, TypeError, ValueError):
            raise Crashed(f"{self._what} gave an answer that cannot be read") from None
        if error:
            raise NoAnswer(f"{self._what} failed: {error}")
        return value

    def _receive(self) -> bytes | None:
        if not select.select([self._pipe], [], [], max(self._deadline - time.monotonic(), 0))[0]:
            return None
        # The answer is ready, even if its deadline passed while we waited for another child.
        with open(self._pipe, "rb", closefd=False) as pipe:
            return pipe.read()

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
        give_up = time.monotonic() + _GRACE_SECONDS
        with suppress(ChildProcessError):
            while time.monotonic() < give_up:
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    return os.waitstatus_to_exitcode(status)
                time.sleep(0.001)
        return -signal.SIGKILL


def start(
    command: Sequence[str],
    env: Mapping[str, str] | None,
    cwd: str | None,
    account: Account | None,
    *,
    with_input: bool = False,
) -> subprocess.Popen[bytes]:
    """In a process group of its own, with pipes for its output."""
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE if with_input else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=env,
        cwd=cwd,
        start_new_session=True,
        user=account.uid if account else None,
        group=account.gid if account else None,
        extra_groups=account.groups if account else None,
    )


def stop(process: subprocess.Popen[bytes]) -> None:
    """End what `start` started, and whatever it has left in its group."""
    if process.stdout is None or process.stdout.closed:
        return
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    for pipe in (process.stdin, process.stdout, process.stderr):
        if pipe:
            pipe.close()


class Program:
    """A command that is started now and whose output is collected later."""

    def __init__(
        self,
        command: Sequence[str],
        timeout: float,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        account: Account | None = None,
    ) -> None:
        self._name = command[0]
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._process: subprocess.Popen[bytes] | OSError
        try:
            self._process = start(command, env, cwd, account)
        except OSError as error:
            self._process = error

    def output(self) -> bytes:
        process = self._process
        if isinstance(process, OSError):
            raise NoAnswer(f"{self._name} cannot be run: {process.strerror}")
        assert process.stdout
        assert process.stderr
        try:
            pipes = [process.stdout.fileno(), process.stderr.fileno()]
            streams = _read_until_closed(pipes, self._deadline, _MAX_OUTPUT)
            if streams is not None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_GRACE_SECONDS)
        finally:
            self.close()
        if streams is None:
            raise TimedOut(f"{self._name} did not answer within {self._timeout:g} s")
        if process.returncode:
            lines = streams[1].decode(errors="replace").strip().splitlines()
            lines = [line for line in lines if "rror" in line] or lines
            detail = f": {lines[-1].strip()[:300]}" if lines else ""
            raise NoAnswer(f"{self._name} {ending(process.returncode)}{detail}")
        return streams[0]

    def close(self) -> None:
        if not isinstance(self._process, OSError):
            stop(self._process)
