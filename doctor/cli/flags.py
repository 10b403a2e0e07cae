"""The flags of the commands that only read, and those that several commands share."""

import argparse
from collections.abc import Callable

from doctor.cli.commands import EXIT_STATUS
from doctor.cli.remote_flags import add_remote

FORMATS = ("text", "json", "markdown")


def add_check(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXIT_STATUS
    add_inspection(parser)
    parser.add_argument(
        "--lock", metavar="FILE", help="judge this lock, before it is installed, and no environment"
    )
    _add_report(parser)
    add_remote(parser)


def add_explain(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXIT_STATUS
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="default: -, standard input"
    )
    parser.add_argument(
        "--python",
        metavar="PATH",
        help="the environment that the log comes from, whose facts make the remedy exact",
    )
    _add_report(parser)


def add_preflight(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXIT_STATUS
    add_inspection(parser, live=False)
    _add_report(parser, formats=(*FORMATS, "sarif", "github"))
    _add_launch(parser)


def add_snapshot(parser: argparse.ArgumentParser) -> None:
    add_inspection(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    add_remote(parser)


def add_diff(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 compared, 1 a machine has drifted from the --reference, 2 a snapshot could "
        "not be read."
    )
    parser.add_argument(
        "snapshots",
        nargs="+",
        metavar="SNAPSHOT",
        help="a file, a folder of .json files, or - for standard input; of two, the earlier first",
    )
    parser.add_argument(
        "--reference", metavar="SNAPSHOT", help="compare each with this one, and exit 1 on drift"
    )
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="NAME",
        help="leave out a difference, such as driver or 'NCCL_*'; repeatable",
    )
    _add_report(parser, strict="count minor differences, new warnings and missing facts as drift")


def add_portable(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        default="vllm-doctor.pyz",
        metavar="FILE",
        help="default: %(default)s; - is standard output",
    )


def add_rules(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="default: list them all")
    parser.add_argument("--format", choices=FORMATS, default="text")


def add_schema(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("document", choices=("report", "snapshot", "diff"))


def add_completion(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def add_inspection(
    parser: argparse.ArgumentParser, *, saved: bool = True, live: bool = True
) -> None:
    """Add the flags of `InspectOptions`. `saved` allows `--from`; `live`, `--pid` and `--deep`."""
    parser.add_argument(
        "--python",
        metavar="PATH",
        help="an interpreter or an environment's folder (default: the active venv or conda "
        "environment, then ./.venv, then the owner of vllm on PATH, then python3)",
    )
    if saved:
        parser.add_argument(
            "--from",
            dest="saved",
            metavar="SNAPSHOT",
            help="a saved snapshot, or - for standard input",
        )
    if live:
        parser.add_argument(
            "--pid",
            type=_whole_number(1, 1 << 22),
            metavar="N",
            help="use the interpreter, directory and variables of this running process",
        )
        parser.add_argument(
            "--deep",
            action="store_true",
            help="also import vLLM, rehearse a tiny model, and run kernels on the idle GPUs",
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
        "--timeout",
        type=_seconds,
        metavar="SECONDS",
        help="how long nvcc and the interpreter each get to answer (default: 10). NVML gets 60"
        + (" and each step of --deep 120" if live else "")
        + ", unless this is longer, or under 10",
    )


def _add_launch(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [options] -- [VAR=value ...] vllm serve MODEL [flags]\n"
        "       %(prog)s [options] FILE_OR_FOLDER..."
    )
    parser.add_argument(
        "--vllm",
        metavar="VERSION",
        help="judge against this release, which need not be installed; a file's own comes first",
    )
    parser.add_argument(
        "--gpu",
        metavar="GPUS",
        help="judge for a machine with these, as in 8xH100, and not this one",
    )
    parser.add_argument("--driver", metavar="BRANCH", help="that machine's driver, as in 535")
    edits = parser.add_mutually_exclusive_group()
    edits.add_argument("--diff", action="store_true", help="print a patch that mends the files")
    edits.add_argument(
        "--write", action="store_true", help="mend the files, and report what is left"
    )
    parser.add_argument(
        "--deep",
        action="store_true",
        help="also have the installed vLLM rehearse the launch, with no GPU and no weights",
    )
    parser.add_argument(
        "--exec", action="store_true", help="run the command, unchanged, if no error is found"
    )
    parser.add_argument(
        "launch",
        nargs=argparse.REMAINDER,
        metavar="COMMAND",
        help="vllm serve, python -m vllm.entrypoints.openai.api_server, or docker run; or else "
        "files and folders, or - for standard input",
    )


def _add_report(
    parser: argparse.ArgumentParser,
    strict: str = "exit 1 on a warning or an incomplete check too",
    formats: tuple[str, ...] = FORMATS,
) -> None:
    parser.add_argument("--format", choices=formats, default="text")
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="ID",
        help="leave out a finding; repeatable",
    )
    parser.add_argument(
        "--no-config", action="store_true", help="do not read ignored ids from pyproject.toml"
    )
    parser.add_argument("--strict", action="store_true", help=strict)
    parser.add_argument("-v", "--verbose", action="store_true", help="show all the evidence")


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
