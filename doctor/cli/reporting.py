"""Write the report of `check`, `explain` or `preflight`, in the format that was asked for."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from doctor.cli.terminal import screen
from doctor.errors import EXIT_FOUND, EXIT_OK
from doctor.findings import Diagnosis
from doctor.snapshot.model import Snapshot

if TYPE_CHECKING:
    from doctor.report.launch import LaunchReport


def write_report(
    args: Namespace, report: Diagnosis, snapshot: Snapshot, launch: LaunchReport | None = None
) -> int:
    """Write the report to standard output, and return the exit status that it calls for."""
    if args.format == "json":
        from doctor.report.as_json import render_json

        sys.stdout.write(render_json(report, snapshot, launch))
    elif args.format == "markdown":
        from doctor.report.markdown import render_markdown

        sys.stdout.write(render_markdown(report, snapshot, launch))
    else:
        from doctor.report.text import write_text

        write_text(report, snapshot, screen(sys.stdout), verbose=args.verbose, launch=launch)
    failing = report.verdict != "healthy" if args.strict else report.verdict == "errors"
    return EXIT_FOUND if failing else EXIT_OK
