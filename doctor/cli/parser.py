"""The commands and their flags."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from doctor import __version__
from doctor.cli.flags import FORMATS, add_launch, add_report, add_subject
from doctor.cli.terminal import columns

_EXIT_STATUS = "Exit status: 0 no error found, 1 an error found, 2 the doctor could not do its job."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """It quotes the arguments, among which vLLM's `--api-key` can stray."""
        from doctor.snapshot.secrets import without_secrets

        super().error(without_secrets(message))


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    arguments = list(arguments)
    first = arguments[0] if arguments else "-"
    if first.startswith("-") and first not in ("-h", "--help", "--version"):
        arguments.insert(0, "check")
    parser = _parser(arguments[0])
    options = parser.parse_args(arguments)
    if getattr(options, "rollback", False) and options.force:
        parser.error("--force cannot be used with --rollback")
    if options.command == "preflight":
        options.launch = options.launch[options.launch[:1] == ["--"] :]
        if not options.launch:
            parser.error("name the launch, as in: vllm-doctor preflight -- vllm serve MODEL")
    if getattr(options, "saved", None) is not None:
        for name in ("pid", "env_file", "cwd", "deep", "exec"):
            if getattr(options, name, None) not in (None, False):
                parser.error(f"--{name.replace('_', '-')} cannot be used with --from")
    return options


def _parser(chosen: str) -> argparse.ArgumentParser:
    formatter = partial(argparse.HelpFormatter, width=columns() - 2)
    # No abbreviations: one that works today could become ambiguous when a flag is added.
    parser = _Parser(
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
    add_subject(check)
    add_report(check)

    explain = command("explain", "name the cause in a pasted log, traceback or collect_env report")
    explain.epilog = _EXIT_STATUS
    explain.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="default: -, standard input"
    )
    add_report(explain)

    preflight = command(
        "preflight", "check a launch before it runs, and print the corrected command"
    )
    preflight.epilog = _EXIT_STATUS
    if chosen == "preflight":
        add_subject(preflight, live=False)
        add_report(preflight)
        add_launch(preflight)

    snapshot = command("snapshot", "save the facts, without secrets or personal details")
    add_subject(snapshot)
    snapshot.add_argument("-o", "--output", metavar="FILE", help="default: standard output")

    rules = command("rules", "list the rules, or explain one")
    rules.add_argument("id", nargs="?", metavar="ID")
    rules.add_argument("--format", choices=FORMATS, default="text")

    repairs = {
        "fix": command("fix", "rebuild or create the venv from a pinned lock, reversibly"),
        "lock": command("lock", "write the pinned lock of a target, a release or this venv"),
        "targets": command("targets", "list the targets, and which suit this machine"),
    }
    docker = command("docker", "write the build context of a container image, and build it")
    # Only when needed: declaring their flags would slow every check.
    if chosen in repairs:
        from doctor.cli.repair_flags import FLAGS

        FLAGS[chosen](repairs[chosen])
    elif chosen == "docker":
        from doctor.cli.docker_flags import add_docker

        add_docker(docker)
    return parser
