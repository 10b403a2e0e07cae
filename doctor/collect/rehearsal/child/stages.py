"""Which stage the rehearsal is in, and the events by which the doctor follows it."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, Callable, NoReturn

FRONT_END = ("imports", "arguments", "configuration", "tokenizer", "processor", "api", "chat")
IN_THE_WORKER = ("worker", "model", "backend", "checkpoint", "preparation", "draft", "adapters")
ALL = (*FRONT_END, *IN_THE_WORKER)

_open = ["imports"]
"""The stages under way, innermost last."""
_doubts: dict[str, str] = {}
_listener: list[Callable[[object], object]] = []


class StandInLimit(Exception):
    """A stand-in cannot do what vLLM asks of it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        # vLLM may catch this, and fail later for want of what it asked for.
        doubt(reason)


def report_to(tell: Callable[[object], object]) -> None:
    _listener[:] = [tell]


def tell(event: str, **fields: object) -> None:
    _listener[0]({"event": event, **fields})


def current() -> str:
    return _open[-1]


def enter(stage: str) -> None:
    """End the innermost stage, and begin this one."""
    _open[-1] = stage
    tell("stage", open=_open)


def around(stage: str) -> Callable[[Any], Any]:
    """Return a decorator that makes a function's calls a stage within the current one."""

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def staged(*args: Any, **kwargs: Any) -> Any:
            _open.append(stage)
            tell("stage", open=_open)
            try:
                return function(*args, **kwargs)
            except BaseException as error:
                vars(error).setdefault("rehearsal_stages", list(_open))
                raise
            finally:
                _open.pop()
                tell("stage", open=_open)

        return staged

    return decorate


def open_at(error: BaseException) -> list[str]:
    """Return the stages that were under way when `error` was raised."""
    return list(vars(error).get("rehearsal_stages", _open))


def doubt(reason: str, *stages: str) -> None:
    """From now on, a failure in these stages, or else in the current one, proves nothing."""
    for stage in stages or (current(),):
        _doubts.setdefault(stage, reason)


def doubt_about(stage: str) -> str | None:
    return _doubts.get(stage)


def skip(stage: str, reason: str) -> None:
    """Say that a stage, or a part of it, is not checked. The rehearsal goes on."""
    tell("skipped", stage=stage, reason=reason)


def leave() -> NoReturn:
    """End this process at once: vLLM's own shutdown would wait for an engine."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
