"""The report for a terminal or a pipe."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from doctor.causes.packages import vllm_missing
from doctor.findings import Diagnosis, Finding
from doctor.remedies.render.rebuild import package_goals
from doctor.report.page import BOLD, DIM, Page
from doctor.report.screen import Screen
from doctor.report.stack import brief_rows, stack_rows
from doctor.report.wording import (
    at_its_line,
    counted,
    gravest_first,
    headline,
    not_checked_by_reason,
    stage_and_owner,
    with_consequences,
)
from doctor.snapshot.model import Snapshot

if TYPE_CHECKING:
    from doctor.report.launch import LaunchReport
    from doctor.report.sections import Section

_EVIDENCE_LINES = 4
_NOT_CHECKED = "Not checked: "
_NAMES_A_NEXT_STEP = re.compile(r"(?:with|use|give|only|add|by) --\w|`vllm-doctor ")
_STYLES = {
    "errors": "bold red",
    "error": "bold red",
    "incomplete": "bold yellow",
    "warnings": "bold yellow",
    "warning": "bold yellow",
    "healthy": "bold green",
    "info": BOLD,
}


def write_text(
    report: Diagnosis,
    snapshot: Snapshot,
    screen: Screen,
    *,
    verbose: bool = False,
    offer_fix: bool = True,
    launch: LaunchReport | None = None,
) -> None:
    page = _ReportPage(screen.width, verbose)
    page.paragraph(headline(report), _STYLES[report.verdict])
    for finding, consequences in with_consequences(report):
        page.finding(finding, consequences)
    if launch and launch.command:
        page.correction(launch)
    page.blank()
    for label, value in stack_rows(snapshot, verbose=verbose) + (launch.rows if launch else []):
        page.row(label, value)
    target = snapshot.target.value
    fixable = offer_fix and target and target.kind == "venv" and not snapshot.published
    fixable = fixable and not snapshot.remote
    if fixable and any(_is_by_pip(finding) for finding in report.findings):
        page.row("Repair", "the fix command can rebuild this venv, with a rollback")
    if launch and launch.parts:
        page.budget(launch)
    page.not_checked(report)
    screen.show(page.spans)


def write_sections_as_text(
    report: Diagnosis, sections: Sequence[Section], screen: Screen, *, verbose: bool
) -> None:
    """Unless `verbose`, each of several launches gets only a few rows, and no memory budget."""
    page, is_full = _ReportPage(screen.width, verbose), verbose or len(sections) == 1
    page.paragraph(headline(report), _STYLES[report.verdict])
    for section in gravest_first(sections):
        snapshot, launch = section.snapshot, section.launch
        page.blank()
        page.paragraph(section.title, BOLD)
        for finding, consequences in with_consequences(section.report):
            page.finding(finding, consequences)
        if section.report.findings:
            page.blank()
        rows = stack_rows(snapshot, verbose=verbose) if is_full else brief_rows(snapshot)
        for label, value in rows + (launch.rows if launch else []):
            page.row(label, value)
        if launch and launch.parts and is_full:
            page.budget(launch)
    page.not_checked(report)
    if any(f.remedy.actions for s in sections if s.launch for f in s.report.findings):
        page.blank()
        page.paragraph("--diff shows what can be mended in the files, and --write mends it", DIM)
    screen.show(page.spans)


def _is_by_pip(finding: Finding) -> bool:
    """Whether `fix` could carry out a remedy whose own command is another program's."""
    programs = (command[0] for command in finding.instructions.commands)
    return any(package_goals(finding.remedy)) and "vllm-doctor" not in programs


class _ReportPage(Page):
    def __init__(self, width: int, verbose: bool) -> None:
        super().__init__(width)
        self._verbose = verbose

    def finding(self, finding: Finding, consequences: list[Finding]) -> None:
        severity = finding.severity.value
        self.blank()
        self.paragraph(f"{severity}: {finding.id}{at_its_line(finding)}", _STYLES[severity])
        self.paragraph(finding.title, BOLD, lead="  ")
        if origin := stage_and_owner(finding):
            self.paragraph(origin, lead="  ")
        self.remedy(finding.instructions)
        if finding.evidence:
            self.paragraph("Evidence:", DIM, lead="  ")
        self._evidence(finding, "  - ")
        if consequences:
            self.paragraph("From the same cause:", DIM, lead="  ")
        if self._verbose:
            for consequence in consequences:
                self.paragraph(f"{consequence.id}: {consequence.title}", lead="  - ")
                self._evidence(consequence, "    - ")
        else:
            for rule_id, group in groupby(consequences, lambda consequence: consequence.id):
                names = ", ".join(other.subject or other.title for other in group)
                self.paragraph(f"{rule_id}: {names}", lead="  - ")

    def budget(self, launch: LaunchReport) -> None:
        self.blank()
        self.paragraph(launch.budget_title, BOLD)
        for line in launch.drawn(self._width - 6):
            self.verbatim(line, None)

    def correction(self, launch: LaunchReport) -> None:
        self.blank()
        self.paragraph("Corrected command", BOLD)
        for note in launch.notes:
            self.paragraph(note, lead="  - ")
        self.command(launch.command)

    def _evidence(self, finding: Finding, lead: str) -> None:
        lines = finding.evidence + (finding.details if self._verbose else ())
        fits = self._verbose or len(lines) <= _EVIDENCE_LINES + 1
        for line in lines if fits else lines[:_EVIDENCE_LINES]:
            self.paragraph(line, lead=lead)
        if not fits:
            self.paragraph(f"and {len(lines) - _EVIDENCE_LINES} more (--verbose)", DIM, lead=lead)

    def not_checked(self, report: Diagnosis) -> None:
        """Unless verbose, a reason gets a line of its own only if it changes what to do."""
        gaps = not_checked_by_reason(report)
        if not self._verbose and any(f.id == vllm_missing.cause.id for f in report.findings):
            gaps = {reason: ids for reason, ids in gaps.items() if reason in report.failures}
        if gaps:
            self.blank()
        rest = {}
        for reason, ids in gaps.items():
            if self._verbose or reason in report.failures or _NAMES_A_NEXT_STEP.search(reason):
                style = None if reason in report.failures else DIM
                self.paragraph(f"{self._named(ids)}, because {reason}", style, _NOT_CHECKED, style)
            else:
                rest[reason] = ids
        if rest:
            self.paragraph(self._in_one_line(rest), DIM, _NOT_CHECKED, DIM)

    def _named(self, ids: list[str]) -> str:
        return ", ".join(ids) if self._verbose or len(ids) <= 3 else f"{len(ids)} rules"

    def _in_one_line(self, gaps: dict[str, list[str]]) -> str:
        """The fullest wording that fits."""
        ids = list(dict.fromkeys(rule for rules in gaps.values() for rule in rules))
        names = (self._named(ids), counted(len(ids), "rule"))
        wordings = [f"{name}, because {why}" for name in names for why in gaps if len(gaps) == 1]
        wordings += [f"{name}; -v says why" for name in names]
        room = self._width - len(_NOT_CHECKED)
        return next((wording for wording in wordings if len(wording) <= room), wordings[-1])
