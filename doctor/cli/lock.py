"""`vllm-doctor lock`."""

import sys
from argparse import Namespace

from doctor.app.lock import LockOptions, write_lock
from doctor.cli.repair_errors import showing_repair_errors
from doctor.cli.terminal import PROGRESS
from doctor.errors import EXIT_OK


@showing_repair_errors()
def run(args: Namespace) -> int:
    sys.stdout.write(write_lock(LockOptions.of(args), PROGRESS))
    return EXIT_OK
