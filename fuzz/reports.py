"""From a snapshot through the rules to each kind of report."""

import io
import json

from doctor.engine.diagnose import diagnose
from doctor.fleet.groups import compare
from doctor.fleet.member import Member, member_of
from doctor.report.as_json import render_json
from doctor.report.diff import diff_markdown
from doctor.report.diff_json import diff_json
from doctor.report.markdown import render_markdown
from doctor.report.screen import Screen
from doctor.report.text import write_text
from doctor.snapshot.model import Snapshot


def judge_and_report(snapshot: Snapshot) -> None:
    report = diagnose(snapshot)
    # The engine survives a rule that raises, but it is a fault all the same.
    bugs = [failure for failure in report.failures if failure.startswith("the rule itself failed")]
    assert not bugs, bugs
    document = json.loads(render_json(report, snapshot), parse_constant=_not_json)
    assert document["verdict"] == report.verdict
    text = io.StringIO()
    write_text(report, snapshot, Screen(text), verbose=True)
    for page in (text.getvalue(), render_markdown(report, snapshot)):
        assert "\x1b" not in page, "the input can drive the terminal"


def compare_and_report(snapshot: Snapshot, sound: Member) -> None:
    odd = member_of("odd", snapshot, allow=["kernel"])
    for members in ([sound, odd], [odd, odd, sound]):
        comparison = compare(members, from_first=len(members) == 2)
        json.loads(diff_json(comparison, ()), parse_constant=_not_json)
        assert "\x1b" not in diff_markdown(comparison, (), verbose=True)


def _not_json(constant: str) -> None:
    raise AssertionError(f"{constant} is not JSON")
