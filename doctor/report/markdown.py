"""The report as Markdown, for a bug report."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from doctor.findings import Diagnosis, Finding
from doctor.remedies.instructions import Instructions
from doctor.report import shell
from doctor.report.stack import stack_rows
from doctor.report.wording import (
    at_its_line,
    gravest_first,
    headline,
    not_checked_by_reason,
    stage_and_owner,
    with_consequences,
)
from doctor.snapshot.model import Snapshot
from doctor.text import printable

if TYPE_CHECKING:
    from doctor.report.launch import LaunchReport
    from doctor.report.sections import Section


def render_markdown(
    report: Diagnosis, snapshot: Snapshot, launch: LaunchReport | None = None
) -> str:
    lines = [f"## vllm-doctor: {headline(report)}", *_body(report, snapshot, launch)]
    lines += _not_checked(report)
    return "\n".join(lines) + "\n"


def render_sections_as_markdown(report: Diagnosis, sections: Sequence[Section]) -> str:
    lines = [f"## vllm-doctor: {headline(report)}"]
    for section in gravest_first(sections):
        lines += ["", f"## {escaped(section.title)}", *_body(*section)]
    return "\n".join([*lines, *_not_checked(report), ""])


def _body(report: Diagnosis, snapshot: Snapshot, launch: LaunchReport | None) -> Iterator[str]:
    for finding, consequences in with_consequences(report):
        yield from _finding(finding, consequences)
    if launch and launch.command:
        yield from ("", "### Corrected command", *_block([" ".join(launch.command)], "sh"), "")
        yield from (f"- {escaped(note)}" for note in launch.notes)
    if report.findings:
        yield from ("", "### Examined")
    yield from ("", "| | |", "|---|---|")
    rows = stack_rows(snapshot) + (launch.rows if launch else [])
    yield from (f"| {label} | {escaped(value)} |" for label, value in rows)
    if launch and launch.parts:
        yield from ("", escaped(launch.budget_title), *_block(list(launch.drawn(60)), "text"))


def _not_checked(report: Diagnosis) -> Iterator[str]:
    if report.not_checked:
        yield from ("", "### Not checked", "")
    for reason, ids in not_checked_by_reason(report).items():
        yield f"- {', '.join(f'`{rule}`' for rule in ids)}: {escaped(reason)}"


def _finding(finding: Finding, consequences: list[Finding]) -> Iterator[str]:
    heading = f"### {finding.severity.value}: `{finding.id}`{escaped(at_its_line(finding))}"
    yield from ("", heading, "", escaped(finding.title))
    if origin := stage_and_owner(finding):
        yield from ("", escaped(origin))
    yield from remedy_lines(finding.instructions)
    if finding.evidence:
        yield from ("", "Evidence:")
    yield from _block([printable(line) for line in (*finding.evidence, *finding.details)], "text")
    if consequences:
        yield from ("", "From the same cause:", "")
        yield from (f"- `{other.id}`: {escaped(other.title)}" for other in consequences)


def remedy_lines(remedy: Instructions) -> Iterator[str]:
    yield from ("", f"**Fix:** {escaped(remedy.summary)}")
    steps = [" ".join(step) for step in shell.steps(remedy)]
    steps += [f"# {change}" for change in shell.changes(remedy)]
    steps += [f"# to undo: {shell.line(command)}" for command in remedy.undo]
    yield from _block(steps, "sh")


def _block(lines: list[str], language: str) -> list[str]:
    longest = max((len(run) for line in lines for run in re.findall("`+", line)), default=0)
    fence = "`" * max(3, longest + 1)
    return ["", fence + language, *lines, fence] if lines else []


def escaped(text: str) -> str:
    """Make text show as it is in Markdown."""
    marked = re.sub(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    # At the start of a line these would open a list.
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", marked.lstrip())
