"""What a fork may send back, and when."""

import os
import time

import pytest

from doctor.process.child import Crashed, TimedOut
from doctor.process.forked import Forked
from doctor.snapshot.fact import known
from doctor.snapshot.machine import Gpu


def test_facts_come_back():
    facts = {"gpus": known((Gpu(0, "NVIDIA A10", (8, 6)),))}
    assert Forked("it", [lambda: facts], 10).result() == facts


def test_a_call_does_not(tmp_path):
    """With --pid, root's doctor loads the NVML that the service's user has chosen."""

    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    with pytest.raises(Crashed, match="cannot be read"):
        Forked("it", [Call], 10).result()
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize(
    ("second", "failure"), [(lambda: os._exit(3), Crashed), (lambda: time.sleep(60), TimedOut)]
)
def test_a_step_that_fails_leaves_those_before_it(second, failure):
    long = "x" * (3 << 20)
    child = Forked("it", [lambda: long, second, lambda: "never"], 2)
    assert child.result() == long
    for _ in range(2):
        with pytest.raises(failure):
            child.result()
