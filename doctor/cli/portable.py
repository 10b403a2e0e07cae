"""`vllm-doctor portable`."""

import sys
from argparse import Namespace

from doctor.app.portable import one_file, write_portable
from doctor.cli.repair_errors import showing_repair_errors
from doctor.cli.terminal import PROGRESS
from doctor.errors import EXIT_OK, DoctorError


@showing_repair_errors()
def run(args: Namespace) -> int:
    if args.output != "-":
        write_portable(args.output, PROGRESS)
    elif sys.stdout.isatty():
        raise DoctorError("the file is binary, and standard output is a terminal")
    else:
        sys.stdout.buffer.write(one_file(PROGRESS))
    return EXIT_OK
