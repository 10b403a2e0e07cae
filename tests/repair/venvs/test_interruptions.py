"""However a run ends, the old venv is whole or the new one is, and a rerun finishes the job."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import count

import pytest

from tests.support.kills import EVERY_STEP, SWAP, killed_at, restorer
from tests.support.repair_harness import fingerprint
from tests.support.running import DOCTOR, ROOT, THOROUGH, still_running
from tests.support.wheels import ANY_PYTHON, wheel


# Each kill costs a whole `fix`. The steps of the swap are never passed over.
@pytest.mark.parametrize(
    ("atomic", "events", "stride"),
    [(True, EVERY_STEP, 1 if THOROUGH else 7), (True, SWAP, 1), (False, SWAP, 1)],
    ids=["any step", "an atomic exchange", "two renames"],
)
def test_sigkill_during_a_rebuild(harness, atomic, events, stride):
    harness.wrong_torch()
    harness.doctor("lock", "--vllm", "0.8.5", "--python", harness.venv, "-o", "lock.txt")
    old, restore, states = fingerprint(harness.venv), restorer(harness), set()
    for step in count(0, stride):
        if not killed_at(
            harness, step, "--lock", "lock.txt", "--yes", atomic=atomic, events=events
        ):
            break
        if not harness.venv.exists():
            states.add("between two renames")
        elif fingerprint(harness.venv) == old:
            states.add("old")
        else:
            assert harness.loads()
            states.add("new")
        harness.fix("--lock", "lock.txt", "--yes")
        assert harness.loads()
        assert fingerprint(harness.store / "previous-1") == old
        assert [path.name for path in harness.store.iterdir() if path.is_dir()] == ["previous-1"]
        restore()
    assert "old" in states
    if stride == 1:
        assert states == ({"old", "new"} if atomic else {"old", "new", "between two renames"})


@pytest.mark.parametrize("atomic", [True, False])
def test_sigkill_at_every_step_of_a_rollback(harness, atomic):
    harness.wrong_torch()
    old = fingerprint(harness.venv)
    harness.fix("--yes")
    new, restore = fingerprint(harness.venv), restorer(harness)
    for step in count():
        if not killed_at(harness, step, "--rollback", atomic=atomic, events=SWAP):
            break
        assert fingerprint(harness.venv) in ((old, new) if atomic else (old, new, {}))
        harness.fix("--rollback")
        assert fingerprint(harness.venv) == old
        assert fingerprint(harness.store / "undone-1") == new
        restore()
    assert step >= 4


@pytest.mark.parametrize(
    ("send", "status"),
    [
        (lambda pid: os.killpg(pid, signal.SIGINT), 130),
        (lambda pid: os.kill(pid, signal.SIGKILL), -signal.SIGKILL),
    ],
)
def test_a_signal_during_a_download(harness, send, status):
    harness.wrong_torch()
    harness.doctor("lock", "--vllm", "0.8.5", "--python", harness.venv, "-o", "lock.txt")
    shutil.rmtree(harness.folder / "cache")
    old, mark, arguments = fingerprint(harness.venv), str(harness.folder), ("--lock=lock.txt", "-y")
    harness.index.stall = "torch"
    with harness.started(*arguments, env={"MARK": mark}) as process:
        assert harness.index.stalled.wait(60)
        assert "another vllm-doctor fix" in harness.fix(*arguments, expect=2).words
        send(process.pid)
        assert "Traceback" not in process.communicate(timeout=60)[0]
    assert process.returncode == status
    deadline = time.monotonic() + 30
    while still_running(mark):
        assert time.monotonic() < deadline
    assert fingerprint(harness.venv) == old
    harness.index.stall = None
    harness.fix(*arguments)
    assert harness.loads()


@pytest.mark.parametrize("dates", [True, False])
@pytest.mark.parametrize("fault", ["dead index", "wrong hash"])
def test_an_index_that_fails(harness, fault, dates):
    harness.index.dates = dates
    harness.wrong_torch()
    harness.doctor("lock", "--vllm", "0.8.5", "--python", harness.venv, "-o", "lock.txt")
    shutil.rmtree(harness.folder / "cache")
    old = fingerprint(harness.venv)
    if fault == "wrong hash":
        other = wheel(harness.folder, "nvidia-cusparse-cu12", "12.4", tag=ANY_PYTHON)
        harness.index.add(other)
        assert "ash mismatch" in harness.fix("--lock=lock.txt", "-y", expect=2).words
    else:
        harness.index.close()
        for arguments in ([], ["--lock=lock.txt"]):
            assert "onnection refused" in harness.fix(*arguments, "-y", expect=2).words
        harness.index.open()
    assert fingerprint(harness.venv) == old
    assert not harness.store.exists()
    harness.index.add(*harness.wheels.cuda())
    harness.fix("--lock=lock.txt", "-y")
    assert harness.loads()


FULL_DISK = """
set -e
mount -t tmpfs -o size=8m none disk
cp -a venv disk/venv
for room in 0 8 60 150 4000; do
    rm -f disk/ballast
    head -c $(($(stat -f -c '%a * %S' disk) - room * 1024)) /dev/zero >disk/ballast
    if "$0" fix --python disk/venv --yes; then echo "room $room: built"; break; fi
    diff -r --no-dereference venv disk/venv
    test "$(ls disk)" = "$(printf 'ballast\\nvenv')"
    echo "room $room: whole"
done
disk/venv/bin/vllm
"""


def test_a_full_disk(harness):
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("user namespaces are not allowed")
    harness.wrong_torch()
    (harness.folder / "disk").mkdir()
    result = harness.run("unshare", "-rm", "sh", "-c", FULL_DISK, DOCTOR)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(": whole") == 4
    assert result.stdout.endswith(f"room 4000: built\n{harness.folder}/disk/venv\n")
    assert "No space left" in result.stderr
    assert "internal error" not in result.stderr


def test_a_wrong_hash_in_the_lock_is_caught_with_a_warm_cache(harness):
    harness.wrong_torch()
    text = harness.doctor("lock", "--python", harness.venv).stdout
    (harness.folder / "lock.txt").write_text(text[:-65] + "0" * 64)
    assert "ash mismatch" in harness.fix("--lock=lock.txt", "-y", expect=2).words
    assert harness.versions()["torch"] == "2.7.0"


@pytest.mark.parametrize("journal", sorted((ROOT / "tests/stored").glob("*/journal*.json")))
def test_a_stored_journal_still_rolls_back(harness, journal):
    identity = json.loads(journal.read_text())["changes"][-1]["venv"]
    harness.wrong_torch()
    old = fingerprint(harness.venv)
    harness.store.mkdir()
    harness.venv.rename(harness.store / "previous-1")
    harness.healthy()
    with open(harness.venv / "pyvenv.cfg", "a") as settings:
        settings.write(f"vllm-doctor = {identity}\n")
    shutil.copy(journal, harness.store / "journal.json")
    harness.fix("--rollback")
    assert fingerprint(harness.venv) == old


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{", "is damaged"),
        ('{"schema": 3}', "newer vllm-doctor"),
        ('{"schema": 1, "pending": {"incoming": "../venv"}}', "is damaged"),
    ],
)
def test_a_journal_that_cannot_be_read_costs_nothing(harness, text, said):
    harness.wrong_torch()
    harness.fix("--yes")
    (harness.store / "journal.json").write_text(text)
    before = fingerprint(harness.store)
    assert said in harness.fix("--rollback", expect=2).words
    assert fingerprint(harness.store) == before


# Python only prints an exception that is raised in a hook of fork, or in a finalizer.
CTRL_C = """
import os, signal, sys
from doctor.cli.main import run

signal.signal(signal.SIGINT, signal.default_int_handler)
place, ours, left = sys.argv.pop(1), os.getpid(), [1]

def interrupt():
    if os.getpid() == ours and left and os.path.exists("venv.vllm-doctor/building/bin/vllm"):
        left.pop()
        signal.raise_signal(signal.SIGINT)

class Garbage:
    __del__ = lambda _: interrupt()

if place == "fork":
    os.register_at_fork(before=interrupt)
else:
    sys.addaudithook(lambda event, _: event == "os.rename" and Garbage())
run()
"""


@pytest.mark.parametrize("place", ["fork", "finalizer"])
def test_a_ctrl_c_that_python_swallows_still_stops_the_swap(harness, place):
    harness.wrong_torch()
    old = fingerprint(harness.venv)
    result = harness.run(sys.executable, "-c", CTRL_C, place, "fix", "--python=venv", "--yes")
    assert (result.returncode, "Traceback" in result.stderr) == (130, False)
    assert fingerprint(harness.venv) == old
