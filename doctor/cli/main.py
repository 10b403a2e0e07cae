"""The entry point: dispatch, and turn every failure into one line and an exit status."""

import gc
import io
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from doctor import unpacked
from doctor.cli.commands import COMMANDS
from doctor.cli.import_path import leave_pythonpath
from doctor.cli.parser import parse
from doctor.errors import EXIT_REFUSED, DoctorError
from doctor.snapshot.secrets import without_secrets
from doctor.text import printable

_EXIT_INTERRUPTED, _EXIT_PIPE_CLOSED = 130, 141


def main(arguments: Sequence[str]) -> int:
    """Run a command in this process, and return its exit status."""
    return _dispatch(parse(arguments))


def _dispatch(args: Namespace) -> int:
    if unpacked.current and COMMANDS[args.command].needs_install:
        return _complain(
            f"the one file has no {args.command} command; install the doctor with install.sh, or "
            "with no network from a folder that `vllm-doctor lock --wheelhouse` has filled"
        )
    return reporting_failures(lambda: import_module(f"doctor.cli.{args.command}").run(args))


def reporting_failures(command: Callable[[], int]) -> int:
    """Return the command's exit status, or else that of its failure."""
    try:
        status = command()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        return _EXIT_PIPE_CLOSED
    except DoctorError as error:
        return _complain(str(error), error.more)
    except OSError as error:
        return _complain(str(error))
    except Exception as error:
        return _complain(f"internal error, please report it: {error!r}")
    return status


def _complain(message: str, more: str = "") -> int:
    with suppress(OSError):
        sys.stdout.flush()
    message = printable(without_secrets(message))
    print(f"vllm-doctor: {message}\n{more}", end="", file=sys.stderr, flush=True)
    return EXIT_REFUSED


def _open_closed_streams() -> None:
    """After `>&-`, Python has no such stream, and the next file opened would take its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def run() -> None:
    """Run the `vllm-doctor` program, and exit."""
    leave_pythonpath()
    _open_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = parse(sys.argv[1:])
    if args.command == "check":
        # Collecting garbage and tearing modules down would take a tenth of so short a run.
        gc.disable()
        exit_at_once(_dispatch(args))
    if (status := _dispatch(args)) >= EXIT_REFUSED:
        # A normal exit would wait for downloads under way, and flush a broken pipe again.
        exit_at_once(status)
    sys.exit(status)


def exit_at_once(status: int) -> NoReturn:
    """Exit without Python's own shutdown."""
    unpacked.remove()
    os._exit(status)
