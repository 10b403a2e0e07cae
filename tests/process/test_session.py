"""Calls into another interpreter, and plain programs."""

import os
import sys
import uuid

import pytest

from doctor.process.child import Crashed, NoAnswer, TimedOut
from doctor.process.program import Program, run
from doctor.process.session import Raised, Session
from tests.support.running import still_running

SCRIPT = "def do(code):\n    return eval(code)\n"


@pytest.fixture
def start(tmp_path):
    def start(timeout=30, python=sys.executable, **env):
        (tmp_path / "script").write_text(SCRIPT)
        return Session(python, str(tmp_path / "script"), timeout, env, str(tmp_path))

    return start


def test_values_and_output_come_back_apart(start):
    with start() as session:
        assert session.call("do", "print('noise') or {'é': (b'\\xff', None)}") == {
            "é": (b"\xff", None)
        }
        assert session.log() == "noise\n"
        assert session.call("do", "'x' * 200_000") == "x" * 200_000
        assert session.log() == ""


def test_a_session_outlives_an_exception_and_ignores_the_working_directory(start, tmp_path):
    (tmp_path / "here.py").touch()
    with start() as session:
        with pytest.raises(Raised, match="No module named 'here'"):
            session.call("do", "__import__('here')")
        assert session.call("do", "1") == 1


@pytest.mark.parametrize(
    ("code", "failure"), [("os.abort()", Crashed), ("os.fork(); time.sleep(60)", TimedOut)]
)
def test_a_crash_or_a_hang_is_located_and_leaves_no_process(start, tmp_path, code, failure):
    (tmp_path / "bad.py").write_text(f"import os, time\n{code}\n")
    mark = str(uuid.uuid4())
    with start(2, PYTHONPATH=str(tmp_path), MARK=mark) as session:
        with pytest.raises(failure):
            session.call("do", "__import__('bad')")
        assert session.stopped_at() == [f"at {tmp_path}/bad.py:2"]
    assert not still_running(mark)


def test_a_program_that_cannot_start_leaks_no_pipe(start):
    before = os.listdir("/proc/self/fd")
    with pytest.raises(NoAnswer, match="cannot be run"), start(python="/nowhere") as session:
        session.call("do", "1")
    with pytest.raises(NoAnswer, match="exited with status 3: an error"):
        Program(["sh", "-c", "echo an error >&2; exit 3"], 30).output()
    assert os.listdir("/proc/self/fd") == before


def test_a_foreground_job_gets_its_input():
    done = run(["sh", "-c", "cat; exit 3"], stdin="é", dies_with_us=True)
    assert (done.returncode, done.stdout) == (3, "é")
