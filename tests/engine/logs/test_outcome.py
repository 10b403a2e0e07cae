"""No all-clear on a failure, nor on a start whose end is not shown."""

import json

import pytest

from doctor.report.wording import headline
from tests.support.logs import ANSWERED, CAME_UP, HEALTHY, explain, graded, logged, start

FAILURES = [
    "vllm-1 exited with code 1",
    "run.sh: line 3: 42 Segmentation fault (core dumped) vllm serve a/b",
    "terminate called without an active exception",
    "error: Failed to prepare distributions",
    "Out of memory: Killed process 42 (python3)",
    "Main process exited, code=exited, status=2/INVALIDARGUMENT",
]
SHIPPERS = [
    lambda row: row,
    lambda row: json.dumps({"severity": "INFO", "message": row}),
    lambda row: f"2026-03-01 10:00:00 INFO {row}",
    lambda row: f"[INFO] {row}",
]


def shipped(shipper, text):
    return "".join(f"{shipper(row)}\n" for row in text.splitlines())


@pytest.mark.parametrize("shipper", SHIPPERS)
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_is_an_error_at_any_level(failure, shipper):
    assert explain(shipped(shipper, failure)).verdict == "errors"
    assert explain(HEALTHY + shipped(shipper, failure)).verdict == "errors"


@pytest.mark.parametrize("shipper", SHIPPERS)
def test_a_shipper_changes_no_answer(shipper):
    assert explain(shipped(shipper, HEALTHY)).verdict == "healthy"
    refusal = "No available memory for the cache blocks."
    assert graded(shipped(shipper, refusal)) == ["error kv-cache-too-small"]


def test_a_start_that_neither_fails_nor_ends():
    report = explain(start() + logged("Starting to load model a/b"))
    assert (report.verdict, report.findings) == ("incomplete", ())
    assert headline(report) == "Incomplete: the text shows neither a failure nor a finished start"


def test_an_engine_without_a_server_is_ready_sooner():
    ready = logged("init engine (profile, create kv cache, warmup model) took 9.00 seconds")
    assert explain(ready).verdict == "healthy"
    assert explain(start() + ready).verdict == "incomplete"


def test_a_logged_error_counts_unless_the_start_goes_on():
    error = logged("The zebra could not be fed", "ERROR")
    assert graded(start() + error) == ["error unrecognized-error"]
    assert explain(start() + error + logged("Starting to load model a/b")).verdict == "incomplete"
    assert explain(start() + error + CAME_UP).verdict == "healthy"


def test_a_progress_bar_on_standard_error_is_no_error():
    bar = json.dumps({"severity": "ERROR", "message": "Loading checkpoint shards: 50% | 1/2"})
    note = json.dumps({"severity": "ERROR", "message": "The argument has no effect here"})
    assert explain(f"{start()}{bar.replace('severity', 'level')}\n{note}").verdict == "incomplete"


def test_being_stopped_is_a_failure_only_before_the_start_has_finished():
    stopped = "vllm-1 exited with code 143\n"
    assert graded(HEALTHY + stopped) == []
    assert "SIGTERM" in explain(start() + stopped).findings[0].title


def test_a_helpers_exit_status_that_the_server_outlives():
    assert graded(HEALTHY + "warmup.sh exited with code 7\n" + ANSWERED) == []


def test_a_refused_request_counts_only_when_it_is_all_that_was_pasted():
    refused = logged("ValueError: At most 1 image(s) may be provided in one request.", "ERROR")
    assert graded(refused) == ["error flag-invalid"]
    assert graded(HEALTHY + refused) == []


def test_the_parsers_error_is_not_taken_for_the_command():
    (finding,) = explain("vllm serve: error: argument --dtype: invalid choice: 'bf16'").findings
    assert (finding.id, finding.stage, finding.owner) == ("flag-invalid", "arguments", "vllm")
