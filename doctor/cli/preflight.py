"""`vllm-doctor preflight`."""

from __future__ import annotations

import os
import signal
import sys
from argparse import Namespace
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from doctor.cli.errors import EXIT_OK, Refusal
from doctor.cli.reporting import ignored_ids, status_of, writer_for
from doctor.cli.subject import context_of, examine, refuse_if_no_environment
from doctor.collect.environment.target import NoTarget, choose_target
from doctor.collect.runtime.context import Context
from doctor.files import on_path, read_bytes
from doctor.launch.docker import BadLine
from doctor.launch.shell import read_command
from doctor.snapshot.launch_spec import LaunchSpec
from doctor.text import decode

if TYPE_CHECKING:
    from doctor.snapshot.model import Snapshot


def run(options: Namespace) -> int:
    context = context_of(options)
    command = _read(options.launch, context)
    context = _with_the_program(
        context._replace(env={**context.env, **command.env}), command, options
    )
    gathered = examine(
        options, _import_the_rules, context=context, with_offer=not command.container
    )

    from doctor.analysis.launch.machine import as_launched
    from doctor.analysis.launch.secrets import without_secrets
    from doctor.cli.serving import with_serving
    from doctor.engine.catalog import PREFLIGHT_RULES
    from doctor.engine.correction import corrected
    from doctor.engine.diagnose import diagnose
    from doctor.report.launch import launch_report

    ignored, gathered = ignored_ids(options), with_serving(gathered, command, context, options)
    snapshot = as_launched(gathered)
    report = without_secrets(diagnose(snapshot, ignored, PREFLIGHT_RULES), snapshot)
    writer_for(options, launch_report(snapshot, corrected(gathered, ignored)))(report, snapshot)
    if not command.container:
        refuse_if_no_environment(options, snapshot)
    status = status_of(report, options)
    if options.exec and status == EXIT_OK:
        _become(command, context)
    return status


def _import_the_rules(_: Snapshot) -> None:
    """While the probes work."""
    import_module("doctor.cli.serving")
    import_module("doctor.report.launch")


def _read(words: list[str], context: Context) -> LaunchSpec:
    try:
        return read_command(
            words, context.env, lambda path: decode(read_bytes(context.absolute(path)))
        )
    except BadLine as error:
        raise Refusal(f"cannot read the launch: {error}") from None


def _with_the_program(context: Context, command: LaunchSpec, options: Namespace) -> Context:
    """Examine the environment that the command would run in, and run it in the one examined."""
    program = command.program
    if program is None or options.saved is not None:
        return context
    if options.python is None:
        paths = (
            [context.absolute(program)]
            if "/" in program
            else on_path(program, context.env, context.cwd)
        )
        if path := next(iter(paths), None):
            return context._replace(program=path)
    try:
        folder = os.path.dirname(choose_target(options.python, context).python)
    except NoTarget:
        return context
    return context._replace(
        env={**context.env, "PATH": f"{folder}:{context.env.get('PATH', os.defpath)}"}
    )


def _become(command: LaunchSpec, context: Context) -> NoReturn:
    """The command as it was given, never the corrected one."""
    sys.stdout.flush()
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(context.cwd)
        os.execvpe(command.words[0], command.words, context.env)
    except OSError as error:
        raise Refusal(f"cannot run {command.words[0]}: {error.strerror}") from None
