"""The commands and their flags."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from functools import partial

from doctor import __version__
from doctor.cli.terminal import columns

_FORMATS = ("text", "json", "markdown")
_EXIT_STATUS = "Exit status: 0 no error found, 1 an error found, 2 the doctor could not do its job."


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    arguments = list(arguments)
    first = arguments[0] if arguments else "-"
    if first.startswith("-") and first not in ("-h", "--help", "--version"):
        arguments.insert(0, "check")
    parser = _parser()
    options = parser.parse_args(arguments)
    if getattr(options, "saved", None) is not None:
        for name in ("pid", "env_file", "cwd", "deep"):
            if getattr(options, name) not in (None, False):
                parser.error(f"--{name.replace('_', '-')} cannot be used with --from")
    return options


def _parser() -> argparse.ArgumentParser:
    formatter = partial(argparse.HelpFormatter, width=columns() - 2)
    # No abbreviations: one that works today could become ambiguous when a flag is added.
    parser = argparse.ArgumentParser(
        prog="vllm-doctor",
        description="Find out why vLLM will not start. With no command, runs check.",
        epilog=_EXIT_STATUS,
        formatter_class=formatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, *aliases: str) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name,
            aliases=aliases,
            help=summary,
            description=summary,
            formatter_class=formatter,
            allow_abbrev=False,
        )
        added.set_defaults(command=name)
        return added

    check = command("check", "diagnose an environment and this machine", "diagnostics")
    check.epilog = _EXIT_STATUS
    _add_subject(check)
    check.add_argument("--format", choices=_FORMATS, default="text")
    check.add_argument(
        "--ignore", action="append", default=[], metavar="ID", help="leave out a rule; repeatable"
    )
    check.add_argument(
        "--strict", action="store_true", help="exit 1 on a warning or an incomplete check too"
    )
    check.add_argument("-v", "--verbose", action="store_true", help="show all the evidence")

    snapshot = command("snapshot", "save the facts, without secrets or personal details")
    _add_subject(snapshot)
    snapshot.add_argument("-o", "--output", metavar="FILE", help="default: standard output")

    rules = command("rules", "list the rules, or explain one")
    rules.add_argument("id", nargs="?", metavar="ID")
    rules.add_argument("--format", choices=_FORMATS, default="text")
    return parser


def _add_subject(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument(
        "--python",
        metavar="PATH",
        help="an interpreter or an environment's folder (default: the active venv or conda "
        "environment, then ./.venv, then the owner of vllm on PATH, then python3)",
    )
    subject.add_argument(
        "--from", dest="saved", metavar="SNAPSHOT", help="a saved snapshot, or - for standard input"
    )
    parser.add_argument(
        "--pid",
        type=_whole_number(1, 1 << 22),
        metavar="N",
        help="use the interpreter, directory and variables of this running process",
    )
    parser.add_argument(
        "--env-file", metavar="FILE", help="use these variables for vLLM, not this shell's"
    )
    parser.add_argument("--cwd", metavar="DIR", help="the directory that vLLM is started in")
    parser.add_argument(
        "--expect-gpus",
        type=_whole_number(0, 4096),
        metavar="N",
        help="demand this many GPUs; with 0, having none is no fault",
    )
    parser.add_argument(
        "--deep",
        action="store_true",
        help="also import vLLM for real, and run kernels on the GPUs that are idle",
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        metavar="SECONDS",
        help="how long NVML, nvcc and the interpreter each get to answer (default: 10), and each "
        "step of --deep (default: 120)",
    )


def _whole_number(least: int, most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.strip().isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {least} to {most}"
            )
        return int(text)

    return convert


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= 3600:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and up to 3600")
    return seconds
