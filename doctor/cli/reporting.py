"""What the commands that report findings do with a snapshot, as their flags say."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from doctor.cli.errors import EXIT_FOUND, EXIT_OK, Refusal
from doctor.cli.terminal import screen

if TYPE_CHECKING:
    from doctor.findings import Diagnosis
    from doctor.report.launch import LaunchReport
    from doctor.snapshot.model import Snapshot


def ignored_ids(options: Namespace) -> list[str]:
    from doctor.cli.config import find_config
    from doctor.cli.rules import find_page

    ids = [find_page(name.strip()).id for names in options.ignore for name in names.split(",")]
    if options.no_config or not (found := find_config()):
        return ids
    path, config = found
    try:
        configured = [find_page(name).id for name in config.ignore]
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}") from None
    if configured:
        from doctor.text import printable

        # Nothing on the command line shows that a finding may be hidden.
        print(f"Ignoring {', '.join(configured)}, as {printable(path)} says.", file=sys.stderr)
    return ids + configured


def status_of(report: Diagnosis, options: Namespace) -> int:
    failing = report.verdict != "healthy" if options.strict else report.verdict == "errors"
    return EXIT_FOUND if failing else EXIT_OK


def writer_for(
    options: Namespace, launch: LaunchReport | None = None
) -> Callable[[Diagnosis, Snapshot], object]:
    if options.format == "json":
        from doctor.report.as_json import render_json

        return lambda report, snapshot: sys.stdout.write(render_json(report, snapshot, launch))
    if options.format == "markdown":
        from doctor.report.markdown import render_markdown

        return lambda report, snapshot: sys.stdout.write(render_markdown(report, snapshot, launch))
    from doctor.report.text import write_text

    display = screen(sys.stdout)
    return lambda report, snapshot: write_text(
        report, snapshot, display, verbose=options.verbose, launch=launch
    )
