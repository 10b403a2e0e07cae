"""`vllm-doctor schema`."""

import sys
from argparse import Namespace

from doctor.errors import EXIT_OK
from doctor.report.schemas import render_schema


def run(args: Namespace) -> int:
    sys.stdout.write(render_schema(args.document))
    return EXIT_OK
