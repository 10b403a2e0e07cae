"""What `targets` says of the driver agrees with what it says of the machine."""

import json

import pytest

from tests.support import rigs, running


def targets(rig):
    return json.loads(running.doctor("targets", "--format=json", rig=rig).stdout)["targets"]


@pytest.mark.parametrize(
    ("rig", "branch"), [("a100-r535", 535), ("3090-r530", 530), ("4xh20", 550)]
)
def test_a_target_that_suits_asks_for_no_newer_driver(rig, branch):
    suiting = {row["name"]: row["least_driver"] for row in targets(rig) if row["suits"]}
    assert "cu128" in suiting
    assert max(suiting.values()) <= branch


def test_without_a_gpu_the_driver_is_the_one_for_all_of_its_gpus():
    assert targets("driver-not-loaded")[1]["least_driver"] == 570


def test_forward_compatibility_is_not_taken_for_having_no_gpu(stack):
    command = [running.WITH_RIG, rigs.MACHINES / "a100-r535-compat", running.DOCTOR, "targets"]
    listing = running.run(command, rig=None, env={"VIRTUAL_ENV": stack.root}).stdout
    assert "Here, auto takes vLLM 0.36.0" in listing
    assert "no GPU is visible" not in listing
