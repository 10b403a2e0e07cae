"""`vllm-doctor diff`."""

import sys
from argparse import Namespace
from functools import partial

from doctor.app.diff import DiffOptions, diff
from doctor.app.options import IgnoreOptions
from doctor.cli.terminal import PROGRESS, show
from doctor.errors import EXIT_FOUND, EXIT_OK, DoctorError
from doctor.report.diff import diff_markdown, write_diff
from doctor.report.diff_json import diff_json


def run(args: Namespace) -> int:
    comparison, unreadable = diff(DiffOptions.of(args), IgnoreOptions.of(args), PROGRESS)
    if args.format == "text":
        show(partial(write_diff, comparison, unreadable, verbose=args.verbose))
    elif args.format == "markdown":
        sys.stdout.write(diff_markdown(comparison, unreadable, verbose=args.verbose))
    else:
        sys.stdout.write(diff_json(comparison, unreadable))
    if unreadable:
        # The others' report stands, but a machine that was not seen must not pass.
        others = f"; nor {len(unreadable) - 1} more" if unreadable[1:] else ""
        raise DoctorError(unreadable[0] + others)
    return EXIT_FOUND if args.reference is not None and comparison.drifted else EXIT_OK
