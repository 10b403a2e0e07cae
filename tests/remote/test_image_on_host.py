"""An image's facts together with a host's GPUs, and the flags that name a place."""

import pytest
from msgspec.structs import replace

from doctor.app.image_on_host import on_this_host
from doctor.app.machines import Description
from doctor.app.options import InspectOptions, MachineOptions, Progress
from doctor.engine.diagnose import diagnose
from doctor.snapshot.fact import absent
from doctor.snapshot.machine import DriverLibrary
from doctor.snapshot.packages import TorchBuild
from doctor.snapshot.remote import Remote
from tests.support.running import doctor
from tests.support.snapshots import SITE, first, found, host, machine

CUDA_13 = TorchBuild("2.6.0+cu130", "cuda", (13, 0), False, f"{SITE}/torch")
COMPAT = DriverLibrary(
    "libcuda.so.1", "/usr/local/cuda/compat/libcuda.so.580.95.05", "toolkit", version="580.95.05"
)
REQUIRE = "cuda>=12.8 brand=tesla,driver>=535,driver<536 brand=nvidia,driver>=550,driver<551"


def image(gpu, driver, **facts):
    none = absent("no driver")
    inside = machine(gpus=none, driver=none, host=host(shm_total=64 << 20), **facts)
    inside = replace(inside, remote=Remote("image", "it", "podman"))
    given = Description.of(MachineOptions(gpu, driver))
    return on_this_host(inside, given, InspectOptions(), Progress())


def test_the_missing_driver_and_small_shm_of_the_visit_are_no_faults():
    assert found(image("8xH100", "580")) == []


@pytest.mark.parametrize(
    ("gpu", "driver", "libraries", "expected"),
    [
        ("H100", "535", (), ["error driver-too-old"]),
        ("H100", "535", (COMPAT,), []),
        ("RTX4090", "535", (COMPAT,), ["error driver-too-old"]),
        ("H100", "595", (COMPAT,), []),
    ],
)
def test_the_images_own_libcuda_counts_where_it_would_be_used(gpu, driver, libraries, expected):
    assert found(image(gpu, driver, torch=CUDA_13, driver_libraries=libraries)) == expected


def test_forward_compatibility_is_no_all_clear():
    report = diagnose(image("H100", "535", torch=CUDA_13, driver_libraries=(COMPAT,)))
    assert "driver-too-old" in [gap.id for gap in report.not_checked]


@pytest.mark.parametrize(
    ("driver", "more", "refused"),
    [
        ("560", {}, True),
        ("550", {}, False),
        ("570", {}, False),
        ("560", {"NVIDIA_DISABLE_REQUIRE": "1"}, False),
    ],
)
def test_an_images_demand_for_a_driver_is_judged(driver, more, refused):
    snapshot = image("H100", driver, env={"NVIDIA_REQUIRE_CUDA": REQUIRE, **more})
    assert found(snapshot) == ["warning driver-too-old"] * refused


def test_fix_is_never_offered_for_a_path_in_an_image():
    remedy = first(image("H100", "535", torch=CUDA_13)).instructions
    assert [command[:2] for command in remedy.commands] == [("vllm-doctor", "docker")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--ssh=-oProxyCommand=id"], "is not a name"),
        (["--image="], "is not a name"),
        (["--pod=a/b/c"], "NAMESPACE/NAME"),
        (["--pod=a/-b"], "NAMESPACE/NAME"),
        (["--image=a", "--deep"], "--deep cannot be used with --image"),
        (["--ssh=a", "--container=b"], "--container cannot be used with --ssh"),
        (["--container=a", "--from=b"], "--from cannot be used with --container"),
        (["--container=a", "--gpu=H100"], "--gpu cannot be used with --container"),
        (["--gpu=H100"], "for an --image"),
        (["--image=a", "--gpu=H1000"], "did you mean"),
        (["--image=a"], "--image needs docker or podman, and neither is on PATH"),
        (["--pod=a"], "--pod needs kubectl"),
        (["--ssh=a"], "--ssh needs ssh"),
    ],
)
@pytest.mark.parametrize("command", ["check", "snapshot"])
def test_a_place_that_cannot_be_examined_is_refused_at_once(command, arguments, words):
    result = doctor(command, *arguments, env={"PATH": "/nonexistent"})
    assert (result.returncode, words in result.stderr) == (2, True)
