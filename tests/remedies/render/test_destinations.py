"""The same action, as each renderer words it."""

import pytest

from doctor.remedies.actions import (
    InstallVllm,
    PassGpus,
    Reinstall,
    Remedy,
    Remove,
    RemoveArgument,
    Require,
    Run,
    RunDoctor,
    SetEnv,
    SetFlag,
    SetShm,
    UpdateDriver,
)
from doctor.remedies.render.container import render_for_container
from doctor.remedies.render.launch import edited_launch
from doctor.remedies.render.rebuild import PackageGoals, package_goals
from doctor.remedies.render.shell import render
from doctor.report import shell
from tests.support import models
from tests.support.launches import launch
from tests.support.logs import snapshot_of
from tests.support.snapshots import dist, host, interpreter, machine

OLDER_NUMPY = Remedy("Go back", [Require({"numpy": "<2"})])


@pytest.mark.parametrize(
    ("snapshot", "summary", "command"),
    [
        (machine(), "Go back", "vllm-doctor fix --python /srv/venv"),
        (snapshot_of("ValueError: no"), "Go back", "vllm-doctor fix --with 'numpy<2'"),
        (
            machine(interpreter=interpreter(externally_managed=True)),
            "Go back, in a new venv: the system's package manager owns this Python",
            "vllm-doctor fix --python /srv/venv --dest ~/vllm-env",
        ),
    ],
)
def test_a_requirement_is_left_to_fix(snapshot, summary, command):
    instructions = render(OLDER_NUMPY, snapshot)
    assert (instructions.summary, shell.line(instructions.commands[0])) == (summary, command)


def test_a_container_is_mended_in_its_image_or_at_its_start():
    def summary(remedy, incompatible=False):
        return render_for_container(remedy, machine(), incompatible=incompatible).summary

    assert summary(OLDER_NUMPY) == "Go back, in the image's Dockerfile"
    variables = Remedy("Set it", [SetEnv("A", "1"), SetEnv("B", "")])
    assert summary(variables) == "Set it: start the container with A=1 and without B"
    other = Remedy("Install another", [InstallVllm(), UpdateDriver(580, alternative=True)])
    assert summary(other, incompatible=True) == (
        "On the host, make an image that suits this machine, or update the host's NVIDIA driver "
        "to 580 or newer"
    )


def test_fix_takes_only_the_actions_on_packages():
    actions = [*OLDER_NUMPY.actions, Reinstall((dist("ray", "2"),)), Remove("a"), Run(("ls",))]
    assert list(package_goals(Remedy("", actions))) == [
        PackageGoals({"numpy": "<2"}),
        PackageGoals(afresh=("ray",)),
        PackageGoals(unwanted=("a",)),
    ]


def test_a_launch_gets_the_size_and_the_flags_that_the_actions_hold():
    snapshot = launch("docker run vllm/vllm-openai:v0.17.0 --model a -tp 8 --x 1", models.QWEN3_8B)
    actions = [PassGpus(), SetShm(3), SetFlag("--tensor-parallel-size", "2"), RemoveArgument("--x")]
    spec = edited_launch(Remedy("", actions), snapshot)
    assert " ".join(spec.words) == (
        "docker run --gpus all --shm-size 3g vllm/vllm-openai:v0.17.0 --model a "
        "--tensor-parallel-size 2"
    )
    assert (spec.container.gpus, spec.container.shm, spec.arguments[0]) == (
        "all",
        3 << 30,
        "--model",
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "sudo mount -o remount,size=8g /dev/shm"),
        ({"container": "Docker"}, "--shm-size 8g"),
        ({"container": "Kubernetes"}, "emptyDir"),
    ],
)
def test_shared_memory_is_set_where_the_launch_gets_it(fields, expected):
    small = render(Remedy("", [SetShm(8)]), machine(host=host(shm_total=1 << 26, **fields)))
    assert expected in " ".join([small.summary, *map(shell.line, small.commands)])


def test_shared_memory_is_never_made_smaller():
    assert render(Remedy("", [SetShm(8)]), machine()).commands == ()


def test_the_doctor_is_suggested_only_for_a_machine_that_it_has_not_seen():
    remedy = Remedy("Reinstall it", [RunDoctor("check")])
    assert render(remedy, snapshot_of("ValueError: no")).commands == (("vllm-doctor", "check"),)
    assert render(remedy, machine()) == render(Remedy("Reinstall it"), machine())
