"""The report as Markdown, for a bug report."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from doctor.findings import Diagnosis, Finding
from doctor.remedies.instructions import Instructions
from doctor.report import shell
from doctor.report.stack import stack_rows
from doctor.report.wording import (
    headline,
    not_checked_by_reason,
    stage_and_owner,
    with_consequences,
)
from doctor.snapshot.model import Snapshot
from doctor.text import printable

if TYPE_CHECKING:
    from doctor.report.launch import LaunchReport


def render_markdown(
    report: Diagnosis, snapshot: Snapshot, launch: LaunchReport | None = None
) -> str:
    lines = [f"## vllm-doctor: {headline(report)}", "", "| | |", "|---|---|"]
    rows = stack_rows(snapshot) + (launch.rows if launch else [])
    lines += [f"| {label} | {escaped(value)} |" for label, value in rows]
    if launch and launch.parts:
        lines += ["", escaped(launch.budget_title), *_block(list(launch.drawn(60)), "text")]
    for finding, consequences in with_consequences(report):
        lines += _finding(finding, consequences)
    if report.not_checked:
        lines += ["", "### Not checked", ""]
    for reason, ids in not_checked_by_reason(report).items():
        lines.append(f"- {', '.join(f'`{rule}`' for rule in ids)}: {escaped(reason)}")
    if launch and launch.command:
        lines += ["", "### Corrected command", *_block([" ".join(launch.command)], "sh"), ""]
        lines += [f"- {escaped(note)}" for note in launch.notes]
    return "\n".join(lines) + "\n"


def _finding(finding: Finding, consequences: list[Finding]) -> Iterator[str]:
    yield from ("", f"### {finding.severity.value}: `{finding.id}`", "", escaped(finding.title))
    if origin := stage_and_owner(finding):
        yield from ("", escaped(origin))
    yield from _block([printable(line) for line in finding.evidence], "text")
    if consequences:
        yield from ("", "From the same cause:", "")
        yield from (f"- `{other.id}`: {escaped(other.title)}" for other in consequences)
    yield from remedy_lines(finding.instructions)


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
