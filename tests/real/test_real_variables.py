"""The reading of real `envs.py` files, against running them."""

import json

import pytest

from doctor.collect.environment.vllm_variables import read_vllm_variables
from tests.support.real import built, site
from tests.support.running import run
from tests.support.snapshots import found, machine

VALUES = ("1", "", "true", "0.5", "auto", "INFO")
REFUSED = """
import json, os, sys
from vllm.envs import environment_variables as table
refused = {}
for name in (name for name in table if name.startswith("VLLM_")):
    refused[name] = []
    for value in sys.argv[1:]:
        os.environ[name] = value
        try:
            table[name]()
        except ValueError:
            refused[name].append(value)
        del os.environ[name]
print(json.dumps(refused))
"""


@pytest.mark.parametrize("name", ["healthy", "newest"])
def test_no_false_alarm_and_few_misses(name):
    folder = site(name) / "vllm"
    command = [built(name) / "bin/python", "-B", "-c", REFUSED, *VALUES]
    refused = json.loads(run(command, rig=None).stdout.splitlines()[-1])
    real = {(variable, value) for variable, values in refused.items() for value in values}
    ours = set()
    for value in VALUES:
        env = dict.fromkeys(refused, value)
        for variable in read_vllm_variables(str(folder), env).require():
            if found(machine(env=env, vllm_variables=(variable,))):
                ours.add((variable.name, value))
    assert ours <= real
    assert len(ours) > 0.95 * len(real), real - ours
