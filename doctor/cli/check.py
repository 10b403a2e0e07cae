"""`vllm-doctor check`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from doctor.cli.errors import EXIT_FOUND, EXIT_OK
from doctor.cli.subject import examine, refuse_if_no_environment
from doctor.cli.terminal import screen

if TYPE_CHECKING:
    from doctor.rules.finding import Report
    from doctor.snapshot.model import Snapshot


def run(options: Namespace) -> int:
    @cache
    def writer() -> Callable[[Report, Snapshot], object]:
        return _writer(options)

    def warm_up(so_far: Snapshot) -> None:
        """Import the rules and parse the requirements now, not after the last probe is in."""
        from doctor.rules.engine import diagnose

        diagnose(so_far)
        writer()

    snapshot = examine(options, meanwhile=warm_up)

    from doctor.cli.rules import find_rule
    from doctor.rules.engine import diagnose

    ignored = [find_rule(name.strip()).id for names in options.ignore for name in names.split(",")]
    report = diagnose(snapshot, ignored)
    writer()(report, snapshot)
    refuse_if_no_environment(options, snapshot)
    failing = report.verdict != "healthy" if options.strict else report.verdict == "errors"
    return EXIT_FOUND if failing else EXIT_OK


def _writer(options: Namespace) -> Callable[[Report, Snapshot], object]:
    if options.format == "json":
        from doctor.report.as_json import render_json

        return lambda report, snapshot: sys.stdout.write(render_json(report, snapshot))
    if options.format == "markdown":
        from doctor.report.markdown import render_markdown

        return lambda report, snapshot: sys.stdout.write(render_markdown(report, snapshot))
    from doctor.report.text import write_text

    display = screen(sys.stdout)
    return lambda report, snapshot: write_text(report, snapshot, display, verbose=options.verbose)
