"""From the arguments to a command and its args."""

import argparse
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import NoReturn

from doctor import __version__
from doctor.cli.commands import COMMANDS, EXIT_STATUS
from doctor.cli.remote_flags import refuse_conflicts
from doctor.snapshot.secrets import without_secrets

_EXAMPLES = ("", "explain vllm.log", "preflight -- vllm serve Qwen/Qwen3-8B", "fix --dry-run")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse the arguments, or exit with a usage error. With no command, they are `check`'s."""
    arguments = list(arguments)
    first = arguments[0] if arguments else "-"
    if first.startswith("-") and first not in ("-h", "--help", "--version"):
        arguments.insert(0, "check")
    # Declaring the other commands would slow every check.
    parser = parser_for(arguments[:1] if arguments[0] in COMMANDS else COMMANDS)
    args = parser.parse_args(arguments)
    if getattr(args, "rollback", False):
        asking = {"--with": args.packages, "--model": args.model, "--cuda-compat": args.cuda_compat}
        for flag in (flag for flag, value in {**asking, "--nvcc": args.nvcc}.items() if value):
            parser.error(f"{flag} cannot be used with --rollback")
    if args.command == "preflight":
        from doctor.cli.preflight_arguments import with_files

        args = with_files(parser, arguments, args)
    if args.command in ("check", "snapshot"):
        refuse_conflicts(parser, args)
    if getattr(args, "saved", None) is not None:
        # A rehearsal plays the snapshot's GPUs, in an environment on this machine.
        local = () if args.command == "preflight" and args.deep else ("python", "deep")
        for name in ("pid", "env_file", "cwd", "exec", *local):
            if getattr(args, name, None) not in (None, False):
                parser.error(f"--{name.replace('_', '-')} cannot be used with --from")
    return args


def parser_for(names: Iterable[str]) -> argparse.ArgumentParser:
    """Return a parser that knows the commands `names`."""
    parser = _Parser(
        prog="vllm-doctor",
        description="Find out why vLLM will not start. With no command, runs check.",
        epilog=EXIT_STATUS,
        # An abbreviation that works today could become ambiguous when a flag is added.
        allow_abbrev=False,
    )
    parser.examples = _EXAMPLES
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", prog=parser.prog)
    for name in names:
        command = COMMANDS[name]
        added = commands.add_parser(
            name,
            aliases=command.aliases,
            help=command.summary,
            description=command.summary,
            allow_abbrev=False,
        )
        added.examples = command.examples
        added.set_defaults(command=name)
        module, _, function = command.flags.partition(".")
        getattr(import_module(f"doctor.cli.{module}"), function)(added)
    return parser


class _Parser(argparse.ArgumentParser):
    examples: Sequence[str] = ()

    def error(self, message: str) -> NoReturn:
        """Hide secrets: the message quotes the arguments, and `--api-key` may be among them."""
        super().error(without_secrets(message))

    def format_help(self) -> str:
        """Examples are not wrapped, so that they paste as they are."""
        lines = (f"  {self.prog} {example}".rstrip() for example in self.examples)
        return "\n".join([super().format_help(), "examples:", *lines, ""])
