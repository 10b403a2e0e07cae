"""`vllm-doctor schema`."""

from __future__ import annotations

import sys
from argparse import Namespace

from doctor.cli.errors import EXIT_OK
from doctor.report.schemas import render_schema


def run(options: Namespace) -> int:
    sys.stdout.write(render_schema(options.document))
    return EXIT_OK
