"""`vllm-doctor check`."""

from argparse import Namespace

from doctor.app.check import check
from doctor.app.inspection import require_environment
from doctor.app.options import IgnoreOptions, InspectOptions
from doctor.cli.reporting import write_report
from doctor.cli.terminal import PROGRESS


def run(args: Namespace) -> int:
    options = InspectOptions.of(args)
    report, snapshot = check(options, IgnoreOptions.of(args), PROGRESS)
    status = write_report(args, report, snapshot)
    require_environment(options, snapshot)
    return status
