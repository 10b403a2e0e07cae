"""`vllm-doctor completion`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace, _SubParsersAction

import shtab

from doctor.cli.commands import COMMANDS
from doctor.cli.errors import EXIT_OK
from doctor.cli.flags import add_check
from doctor.cli.parser import parser_for
from doctor.engine.catalog import all_causes

_FILES = ("FILE", "PATH", "SNAPSHOT")


def run(options: Namespace) -> int:
    parser = parser_for(COMMANDS)
    # With no command, the flags are those of check.
    add_check(parser)
    _say_what_values_are(parser)
    sys.stdout.write(shtab.complete(parser, options.shell))
    return EXIT_OK


def _say_what_values_are(parser: ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for command in action.choices.values():
                _say_what_values_are(command)
        elif action.metavar == "ID":
            action.choices = [page.id for page in all_causes()]
        elif action.metavar in (*_FILES, "DIR"):
            vars(action)["complete"] = shtab.DIRECTORY if action.metavar == "DIR" else shtab.FILE
