"""`vllm-doctor preflight`."""

import os
import signal
import sys
from argparse import Namespace
from typing import NoReturn

from doctor import unpacked
from doctor.app.inspection import require_environment
from doctor.app.options import IgnoreOptions, InspectOptions, MachineOptions
from doctor.app.preflight import preflight
from doctor.cli.reporting import write_report
from doctor.cli.terminal import PROGRESS
from doctor.collect.runtime.context import Context
from doctor.errors import EXIT_OK, DoctorError
from doctor.report.launch import launch_report
from doctor.snapshot.launch_spec import LaunchSpec


def run(args: Namespace) -> int:
    if args.files:
        from doctor.cli import preflight_files

        return preflight_files.run(args)
    options = InspectOptions.of(args)
    report, snapshot, correction, launch, context = preflight(
        args.launch, options, IgnoreOptions.of(args), PROGRESS, args.vllm, MachineOptions.of(args)
    )
    if args.exec and args.vllm is not None and snapshot.published and not launch.container:
        raise DoctorError(f"--exec would not run vLLM {args.vllm}, which is not installed")
    status = write_report(args, report, snapshot, launch_report(snapshot, correction))
    if not launch.container and (args.vllm is None or options.python):
        require_environment(options, snapshot)
    if args.exec and status == EXIT_OK:
        _exec(launch, context)
    return status


def _exec(command: LaunchSpec, context: Context) -> NoReturn:
    """Replace this process by the command as it was given, never the corrected one."""
    sys.stdout.flush()
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(context.cwd)
        unpacked.remove()
        os.execvpe(command.words[0], command.words, context.env)
    except OSError as error:
        raise DoctorError(f"cannot run {command.words[0]}: {error.strerror}") from None
