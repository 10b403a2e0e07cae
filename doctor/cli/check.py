"""`vllm-doctor check`."""

from argparse import Namespace

from doctor.app.check import check, check_remote
from doctor.app.inspection import require_environment
from doctor.app.options import IgnoreOptions, InspectOptions, RemoteOptions
from doctor.cli.reporting import write_report
from doctor.cli.terminal import PROGRESS


def run(args: Namespace) -> int:
    options = InspectOptions.of(args)
    if args.lock is not None:
        from doctor.app.check_lock import check_lock
        from doctor.cli.repair_errors import showing_repair_errors

        with showing_repair_errors():
            return write_report(
                args, *check_lock(args.lock, options, IgnoreOptions.of(args), PROGRESS)
            )
    if (where := RemoteOptions.of(args)).remote:
        report, snapshot = check_remote(where, options, IgnoreOptions.of(args), PROGRESS)
    else:
        report, snapshot = check(options, IgnoreOptions.of(args), PROGRESS)
    status = write_report(args, report, snapshot)
    require_environment(options, snapshot)
    return status
