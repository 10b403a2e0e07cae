"""Write the report of `check`, `explain` or `preflight`, in the format that was asked for."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from doctor.cli.terminal import screen
from doctor.errors import EXIT_FOUND, EXIT_OK
from doctor.snapshot.model import Snapshot

if TYPE_CHECKING:
    from doctor.findings import Diagnosis
    from doctor.report.launch import LaunchReport
    from doctor.report.sections import Section


def write_report(
    args: Namespace, report: Diagnosis, snapshot: Snapshot, launch: LaunchReport | None = None
) -> int:
    """Write the report to standard output, and return the exit status that it calls for."""
    if args.format == "json":
        from doctor.report.as_json import render_json

        sys.stdout.write(render_json(report, snapshot, [launch] if launch else []))
    elif args.format in ("sarif", "github"):
        from doctor.report.annotations import render_github, render_sarif

        sys.stdout.write((render_sarif if args.format == "sarif" else render_github)(report))
    elif args.format == "markdown":
        from doctor.report.markdown import render_markdown

        sys.stdout.write(render_markdown(report, snapshot, launch))
    else:
        from doctor.report.text import write_text

        write_text(report, snapshot, screen(sys.stdout), verbose=args.verbose, launch=launch)
    return exit_status(args, report)


def write_sections(args: Namespace, report: Diagnosis, sections: Sequence[Section]) -> int:
    """Do as `write_report` does, for the launches and the code of some files."""
    if args.format == "json":
        from doctor.report.as_json import render_json

        # The machine and environment that were examined are the code's, if there are any.
        examined = (s.snapshot for s in sections if s.snapshot.described is None)
        launches = [section.launch for section in sections if section.launch]
        sys.stdout.write(render_json(report, next(examined, sections[0].snapshot), launches))
    elif args.format == "markdown":
        from doctor.report.markdown import render_sections_as_markdown

        sys.stdout.write(render_sections_as_markdown(report, sections))
    elif args.format == "text":
        from doctor.report.text import write_sections_as_text

        write_sections_as_text(report, sections, screen(sys.stdout), verbose=args.verbose)
    else:
        return write_report(args, report, sections[0].snapshot)
    return exit_status(args, report)


def exit_status(args: Namespace, report: Diagnosis) -> int:
    failing = report.verdict != "healthy" if args.strict else report.verdict == "errors"
    return EXIT_FOUND if failing else EXIT_OK
