"""What `fix`, `lock` and `targets` share: the user's index, their answers, and their terminal."""

from __future__ import annotations

import gc
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from doctor.cli.errors import Refusal
from doctor.cli.terminal import screen
from doctor.repair.errors import RepairError
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.locks.sources import read_sources
from doctor.repair.locks.uv import Uv
from doctor.repair.plan import StackRequest
from doctor.repair.stacks.compatibility import without_display_cards
from doctor.repair.stacks.machine import machine_of
from doctor.repair.stacks.pythons import Pythons, examined_python
from doctor.repair.stacks.vllm_index import VllmIndex
from doctor.report.page import Page
from doctor.report.repair import write_stop
from doctor.snapshot.model import Snapshot
from doctor.snapshot.secrets import without_credentials
from doctor.text import printable

_REPEATED = {
    "python": "--python",
    "saved": "--from",
    "dest": "--dest",
    "python_version": "--python-version",
}


def request_of(options: Namespace) -> StackRequest:
    request = StackRequest(options.target, options.vllm, options.lock, options.python_version)
    # A lock that is asked for by name may well be for another machine.
    return request._replace(force=getattr(options, "force", request.names_a_stack))


def lock_builder(options: Namespace, snapshot: Snapshot, *, installing: bool) -> LockBuilder:
    target = snapshot.target.value
    venv = target.environment if target else None
    sources = read_sources(os.environ, os.getcwd(), venv, options.find_links, options.offline)
    uv, machine = Uv(sources), without_display_cards(machine_of(snapshot))
    pythons = Pythons(uv, examined_python(snapshot), options.python_version, installing)
    address = options.vllm_index or os.environ.get("VLLM_DOCTOR_VLLM_INDEX")
    index = VllmIndex(address, sources, machine.architecture, say)
    return LockBuilder(uv, machine, pythons, index, say, _this_command(options), installing)


def _this_command(options: Namespace) -> tuple[str, ...]:
    given = [(flag, getattr(options, name, None)) for name, flag in _REPEATED.items()]
    words = (word for flag, value in given if value for word in (flag, value))
    return ("vllm-doctor", options.command, *words)


def say(progress: str) -> None:
    print(printable(without_credentials(progress)), file=sys.stderr, flush=True)


def agrees(question: str) -> bool:
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


@contextmanager
def refusing() -> Iterator[None]:
    # These commands run for minutes.
    gc.enable()
    try:
        yield
    except RepairError as stop:
        page = Page(screen(sys.stderr).width)
        write_stop(stop, page)
        more = "".join(without_credentials(text) for text, _ in page.spans)
        raise Refusal(str(stop), more) from None
