"""Kill `fix` at a chosen step, and put the files back for the next try."""

import shutil
import signal
import subprocess
import sys

# Every step that changes the disk renames a file, removes a folder or starts a program.
KILLED = """
import os, sys
from doctor.cli.main import run
from doctor.repair.venvs import store

left, atomic, events = int(sys.argv.pop(1)), sys.argv.pop(1) == "True", sys.argv.pop(1).split()
ours, exchange = os.getpid(), store.exchange

def step(event, arguments):
    global left
    if event == "os.rename" and "/building/" in str(arguments[:1]):
        event = "write"
    if event in events and os.getpid() == ours and (left := left - 1) < 0:
        os.kill(ours, 9)

store.exchange = lambda *paths: step("os.rename", ()) or (atomic and exchange(*paths))
sys.addaudithook(step)
run()
"""
SWAP = "os.rename"
EVERY_STEP = f"{SWAP} write shutil.rmtree subprocess.Popen"


def killed_at(harness, step, *arguments, atomic=True, events=EVERY_STEP):
    command = [sys.executable, "-c", KILLED, str(step), str(atomic), events]
    result = harness.run(*command, "fix", "--python", harness.venv, *arguments)
    assert result.returncode in (0, -signal.SIGKILL), result.stderr
    return result.returncode != 0


def restorer(harness, pattern="venv*"):
    saved = harness.folder / "saved"
    saved.mkdir()
    subprocess.run(["cp", "-a", *harness.folder.glob(pattern), saved], check=True)

    def restore():
        for folder in harness.folder.glob(pattern):
            shutil.rmtree(folder)
        subprocess.run(["cp", "-a", *saved.iterdir(), harness.folder], check=True)

    return restore
