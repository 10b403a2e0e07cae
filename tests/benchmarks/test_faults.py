"""How benchmarks/faults.py scores, with no vLLM."""

import os
import subprocess
import sys
from pathlib import Path
from signal import SIGKILL

import pytest

from benchmarks.fault_injection import damage
from benchmarks.fault_injection.catalogue import FAULTS
from benchmarks.fault_injection.fault import Fault, Serve, fault
from benchmarks.fault_injection.scoring import Answer, complaints, counts, why_not_injected
from tests.support.running import doctor

SCRIPT = Path(__file__).parents[2] / "benchmarks/faults.py"
TRUTH = {"ids": "host-oom|native-crash", "stage": "serving", "owner": "none"}
KILLED = fault("killed", "env", Serve(signal=SIGKILL), "Killed", **TRUTH)
HANGS = fault("hangs", "env", Serve(cue="Waiting"), "Waiting", **TRUTH)
CONTROL = Fault("control", "env", Serve(), "complete")
RIGHT = Answer(1, "native-crash", "serving")


@pytest.mark.parametrize(
    ("case", "answer", "expected"),
    [
        (KILLED, RIGHT, []),
        (KILLED, RIGHT._replace(id="host-oom"), []),
        (KILLED, RIGHT._replace(status=0), ["exits 0"]),
        (KILLED, RIGHT._replace(stage="weights"), ["stage weights, not serving"]),
        (KILLED, RIGHT._replace(owner="torch"), ["owner torch, not None"]),
        (KILLED, RIGHT._replace(id="wsl"), ["wrong cause: wsl, not host-oom or native-crash"]),
        (CONTROL, Answer(0, "flag-deprecated"), []),
        (CONTROL, Answer(1, "wsl"), ["false alarm: wsl"]),
    ],
)
def test_complaints(case, answer, expected):
    assert complaints(case, answer) == expected


def test_counts():
    unnamed = [Answer(0), Answer(1, "log-incomplete"), Answer(1, "unrecognized-error", "serving")]
    failures = [(KILLED, answer) for answer in (RIGHT, Answer(1, "wsl", None, "vllm"), *unnamed)]
    assert counts([*failures, (CONTROL, Answer(0)), (CONTROL, RIGHT)]) == {
        "failures": 5,
        "right": 1,
        "no cause named": 3,
        "wrong cause": 1,
        "failures that exit 0": 1,
        "right stage": 2,
        "right owner": 3,
        "healthy controls": 2,
        "false alarms": 1,
    }


@pytest.mark.parametrize(
    ("case", "ending", "output", "expected"),
    [
        (KILLED, "failed", "Killed", None),
        (KILLED, "passed", "Killed", "it passed"),
        (KILLED, "cut short", "Killed", "it started"),
        (KILLED, "timed out", "Killed", "it timed out"),
        (KILLED, "failed", "another error", "its output lacks 'Killed'"),
        (HANGS, "cut short", "Waiting", None),
        (CONTROL, "passed", "complete", None),
        (CONTROL, "failed", "complete", "it failed"),
    ],
)
def test_whether_a_fault_was_injected(case, ending, output, expected):
    assert why_not_injected(case, ending, output) == expected


def test_the_first_finding_is_the_answer():
    assert Answer.of(0, {"findings": []}) == Answer(0)
    assert Answer.of(1, {"findings": [{"id": "a"}, {"id": "b"}]}) == Answer(1, "a")


def test_each_fault_has_a_log_of_its_own():
    assert len({case.label for case in FAULTS}) == len(FAULTS)


def test_each_expected_cause_is_a_rule():
    rules = doctor("rules", rig=None).stdout.splitlines()
    known = {line.split(" ")[0] for line in rules}
    assert {cause for case in FAULTS for cause in case.ids} - known == set()


def test_truncating_spares_a_hard_link(tmp_path):
    (tmp_path / "real").write_text("abcd")
    os.link(tmp_path / "real", tmp_path / "copy")
    damage.truncated("copy", 0.5)(tmp_path)
    assert [(tmp_path / name).read_text() for name in ("real", "copy")] == ["abcd", "ab"]


def test_kept_logs_are_scored_with_no_venv(tmp_path):
    for name, ending in (("control-install", "passed"), ("uv-404", "passed")):
        (tmp_path / f"healthy-{name}.log").write_text("Would install 1 package\n")
        (tmp_path / f"healthy-{name}.ending").write_text(ending)
    only = ["--only", "control-install", "healthy-uv-4*"]
    command = [sys.executable, SCRIPT, tmp_path / "none", "--logs", tmp_path, *only]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines[0] == "healthy-uv-404: not injected: it passed"
    assert {"| failures | 0 |", "| healthy controls | 1 |", "| not injected | 1 |"} < set(lines)
