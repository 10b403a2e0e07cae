"""From a snapshot through the rules to each kind of report."""

from __future__ import annotations

import io
import json

from doctor.report.as_json import render_json
from doctor.report.markdown import render_markdown
from doctor.report.screen import Screen
from doctor.report.text import write_text
from doctor.rules.engine import diagnose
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


def _not_json(constant: str) -> None:
    raise AssertionError(f"{constant} is not JSON")
