"""Run a program against a deadline, and say how a child process failed."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

GRACE_SECONDS = 1.0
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
        if time.monotonic() > deadline + GRACE_SECONDS:
            return None
    return [bytes(data) for data in received.values()]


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
        process.wait(GRACE_SECONDS)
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
                    process.wait(GRACE_SECONDS)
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
