"""`vllm-doctor completion`."""

import sys
from argparse import ArgumentParser, Namespace, _SubParsersAction

import shtab

from doctor.cli.commands import COMMANDS
from doctor.cli.flags import add_check
from doctor.cli.parser import parser_for
from doctor.engine.catalog import CAUSES
from doctor.errors import EXIT_OK

_FILES = ("FILE", "PATH", "SNAPSHOT")


def run(args: Namespace) -> int:
    parser = parser_for(COMMANDS)
    # With no command, the flags are those of check.
    add_check(parser)
    _add_completions(parser)
    sys.stdout.write(shtab.complete(parser, args.shell))
    return EXIT_OK


def _add_completions(parser: ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for command in action.choices.values():
                _add_completions(command)
        elif action.metavar == "ID":
            action.choices = [cause.id for cause in CAUSES]
        elif action.metavar in (*_FILES, "DIR"):
            vars(action)["complete"] = shtab.DIRECTORY if action.metavar == "DIR" else shtab.FILE
