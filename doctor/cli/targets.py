"""`vllm-doctor targets`."""

import sys
from argparse import Namespace
from functools import partial

from doctor.app.stacks import StackOptions
from doctor.app.targets import list_targets
from doctor.cli.repair_errors import showing_repair_errors
from doctor.cli.terminal import PROGRESS, show
from doctor.errors import EXIT_OK
from doctor.report.targets import targets_json, targets_markdown, write_targets


@showing_repair_errors()
def run(args: Namespace) -> int:
    found = list_targets(StackOptions.of(args), PROGRESS, nightly=args.nightly)
    if args.format == "text":
        show(partial(write_targets, found))
    else:
        sys.stdout.write((targets_json if args.format == "json" else targets_markdown)(found))
    return EXIT_OK
