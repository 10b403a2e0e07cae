import signal
import subprocess
import sys

import pytest

from tests.support.logs import HEALTHY, WRAPPER, first, graded, logged, raised, start, words

CRASHES = ["SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE"]
ENDINGS = [
    "vllm-1 exited with code {shell}",
    "      Exit Code:    {shell}",
    "E0301 10:00:00.1 9 api.py:8] failed (exitcode: -{number}) local_rank: 0 (pid: 7)",
    "vllm.service: Main process exited, code=dumped, status={number}/X",
    WRAPPER + " Failed core proc(s): {{'EngineCore_0': -{number}}}",
    "subprocess.CalledProcessError: Command 'x' died with <Signals.{name}: {number}>.",
]


def crashed(name, *flags):
    """What a real shell and a real Python say."""
    program = f"import os\ndef step(): os.kill(os.getpid(), {getattr(signal, name).value})\nstep()"
    command = [
        "bash",
        "-c",
        'ulimit -c 0; "$@"; :',
        "run.sh",
        sys.executable,
        *flags,
        "-c",
        program,
    ]
    return subprocess.run(command, capture_output=True, text=True, env={"LC_ALL": "C"}).stderr


@pytest.mark.parametrize("name", CRASHES)
def test_a_real_crash_is_decoded(name):
    finding = first(HEALTHY + crashed(name))
    assert (finding.id, finding.stage) == ("native-crash", "serving")
    assert name in finding.title
    assert finding.instructions.env == {"PYTHONFAULTHANDLER": "1"}


def test_the_fault_handler_tells_where():
    finding = first(crashed("SIGSEGV", "-X", "faulthandler"))
    assert "It was in step" in finding.evidence
    assert finding.instructions.env == {}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("name", ["SIGSEGV", "SIGABRT"])
def test_however_a_signal_is_reported(ending, name):
    number = getattr(signal, name).value
    text = ending.format(shell=128 + number, number=number, name=name)
    assert graded(start() + text) == ["error native-crash"]
    assert name in first(text).title


def test_the_library_is_named_and_not_the_one_that_reports():
    text = (
        "terminate called after throwing an instance of 'c10::Error'\n"
        "frame #0: c10::Error::Error() + 0x96 (0x7f01 in /v/torch/lib/libc10.so)\n"
        "frame #1: run() + 0x11 (0x7f02 in /v/zebra/libzebra_ops.so)\n"
    )
    assert "The backtrace starts in libzebra_ops.so" in first(text).evidence


def test_a_gpu_fault_gets_steps_and_no_cause():
    error = raised("RuntimeError: CUDA error: an illegal memory access was encountered", "forward")
    finding = first(start() + error + raised(WRAPPER))
    assert (finding.id, finding.instructions.flags) == ("native-crash", ("--enforce-eager",))
    assert "(1) start with CUDA_LAUNCH_BLOCKING=1" in words(finding)
    assert first(start(enforce_eager=True) + error).instructions.flags == ()


def test_an_error_before_the_abort_comes_first():
    assert graded(raised("ZeroDivisionError: by zero") + "Aborted (core dumped)") == [
        "error unrecognized-error"
    ]


@pytest.mark.parametrize("text", ["Aborted request cmpl-1.", "Request aborted", "exit code: 0"])
def test_what_is_no_crash(text):
    assert graded(HEALTHY + logged(text) + text) == []
