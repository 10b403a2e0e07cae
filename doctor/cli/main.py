"""The entry point: dispatch, and turn every failure into one line and an exit status."""

from __future__ import annotations

import gc
import io
import os
import site
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

import doctor
from doctor.cli.errors import EXIT_REFUSED, Refusal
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
    from doctor.snapshot.encoding import printable
    from doctor.snapshot.secrets import without_secrets

    with suppress(OSError):
        sys.stdout.flush()
    message = printable(without_secrets(message))
    print(f"vllm-doctor: {message}\n{more}", end="", file=sys.stderr, flush=True)
    return EXIT_REFUSED


def _leave_pythonpath() -> None:
    """PYTHONPATH is meant for the examined environment, whose packages must not replace ours."""
    value = os.environ.get("PYTHONPATH")
    entries = {os.path.abspath(entry) for entry in value.split(os.pathsep)} if value else set()
    if os.path.dirname(os.path.dirname(doctor.__file__)) not in entries:
        own = {os.path.dirname(os.__file__), *site.getsitepackages()}
        sys.path[:] = [path for path in sys.path if path not in entries or path in own]


def run() -> None:
    _leave_pythonpath()
    # Collecting garbage and tearing modules down would take a tenth of so short a run.
    gc.disable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    os._exit(main(sys.argv[1:]))
