"""The entry point: dispatch, and turn every failure into one line and an exit status."""

from __future__ import annotations

import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from doctor.cli.errors import EXIT_REFUSED, Refusal
from doctor.cli.lean_imports import leave_pythonpath, spare_msgspec_its_backports
from doctor.cli.parser import parse

_EXIT_INTERRUPTED, _EXIT_PIPE_CLOSED = 130, 141


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    try:
        status: int = import_module(f"doctor.cli.{options.command}").run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        return _EXIT_PIPE_CLOSED
    except Refusal as refusal:
        return _complain(str(refusal), refusal.more)
    except OSError as error:
        return _complain(str(error))
    except Exception as error:
        return _complain(f"internal error, please report it: {error!r}")
    return status


def _complain(message: str, more: str = "") -> int:
    from doctor.snapshot.secrets import without_secrets
    from doctor.text import printable

    with suppress(OSError):
        sys.stdout.flush()
    message = printable(without_secrets(message))
    print(f"vllm-doctor: {message}\n{more}", end="", file=sys.stderr, flush=True)
    return EXIT_REFUSED


def run() -> None:
    leave_pythonpath()
    spare_msgspec_its_backports()
    # Collecting garbage and tearing modules down would take a tenth of so short a run.
    gc.disable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    os._exit(main(sys.argv[1:]))
