"""The driver's libraries and the state of the GPUs, through the real loader and NVML binding."""

import os

import pytest

from doctor.collect.machine.host import find_nvswitches
from doctor.engine.diagnose import diagnose
from doctor.snapshot.fact import absent
from doctor.snapshot.machine import NvSwitches
from tests.support import running
from tests.support.native import library
from tests.support.snapshots import dist, found, machine

UUID = "GPU-abc00001-0000-4000-8000-000000000000"
MIG = "MIG-def00000-0000-5000-8000-000000000000"
GEFORCE = "1x sm 8.6 total 24576 used 1 NVIDIA GeForce RTX 3090"


def libcuda(folder, version=None, stub=False):
    calls = "".join(f"int cuCall{n}(void) {{ return {34 if stub else 0}; }}" for n in range(60))
    real = library(folder / f"libcuda.so.{version or 1}", source=calls, soname=False)
    if version:
        (folder / "libcuda.so.1").symlink_to(real.name)
    return folder


def with_path(stack, rig, *folders, env=None):
    """With `folders` ahead of the rig's own libraries."""
    own = running.run(["printenv", "LD_LIBRARY_PATH"], rig=rig).stdout.strip()
    path = ":".join(map(str, [*folders, own]))
    rig_file = rig if os.path.isabs(rig) else running.ROOT / "tests/rigs/machines" / rig
    variables = {"RIG_FILE": rig_file, "LD_LIBRARY_PATH": path, **(env or {})}
    return stack.check(rig=None, env=variables)


@pytest.mark.parametrize(
    ("folder", "how", "gpus", "graded"),
    [
        ("stubs", {"stub": True}, None, ["error compat-lib-mismatch"]),
        ("lib", {"stub": True}, None, ["error compat-lib-mismatch"]),
        ("compat", {"version": "535.54.03"}, None, ["error compat-lib-mismatch"]),
        ("compat", {"version": "550.54.15"}, None, ["warning compat-lib-mismatch"]),
        ("compat", {"version": "580.65.06"}, None, []),
        ("compat", {"version": "580.65.06"}, GEFORCE, ["error compat-lib-mismatch"]),
        ("lib", {"version": "535.54.03"}, None, ["error driver-library-mismatch"]),
        ("lib", {"version": "550.144.03"}, GEFORCE, []),
    ],
)
def test_the_libcuda_that_wins(stack, rig, tmp_path, folder, how, gpus, graded):
    simulated = rig(gpus=gpus) if gpus else rig()
    winner = libcuda(tmp_path / "cuda" / folder, **how)
    report = with_path(stack, simulated, winner)
    assert report.graded == graded
    if graded:
        assert str(winner) in report.words
        assert with_path(stack, simulated, winner, env=report.mended).findings == []


def test_a_stub_that_loses_is_harmless(stack, tmp_path):
    stubs = libcuda(tmp_path / "stubs", stub=True)
    assert stack.check(env={"LD_LIBRARY_PATH": stubs}).findings == []


def test_an_image_build_needs_no_gpu(stack, tmp_path):
    stubs = libcuda(tmp_path / "stubs", stub=True)
    report = stack.check("--expect-gpus", "0", "--strict", rig="driver-not-loaded",
                         env={"LD_PRELOAD": stubs / "libcuda.so.1"})  # fmt: skip
    assert (report.status, report.findings) == (0, [])


@pytest.mark.parametrize(
    ("line", "graded"),
    [
        ("fabric 3 0", []),
        ("fabric 3 3", []),
        ("fabric 2 0", ["error fabric-manager"]),
        ("fabric 3 999", ["warning fabric-manager"]),
        ("mode 2", ["error gpu-unhealthy"]),
        ("mode 3", []),
        ("fault remapping-failed", ["warning gpu-unhealthy"]),
        ("mig 2", []),
        ("mig 0", ["warning visible-devices"]),
    ],
)
def test_what_nvml_says_of_a_gpu(stack, rig, line, graded):
    assert stack.check(rig=rig(line), host=["fabric-manager"]).graded == graded


def test_nvswitches_of_gpus_that_tell_no_fabric_state(tmp_path):
    for path, text in {
        "driver/nvidia-nvswitch/devices/0000:c4:00.0/x": "",
        "1/comm": "init",
    }.items():
        (tmp_path / "proc" / path).parent.mkdir(parents=True)
        (tmp_path / "proc" / path).write_text(text)
    stopped = find_nvswitches(False, str(tmp_path))
    assert found(machine(nvswitches=stopped)) == ["error fabric-manager"]
    contained = diagnose(machine(nvswitches=find_nvswitches(True, str(tmp_path))))
    assert (contained.findings, contained.not_checked[0].id) == ((), "fabric-manager")
    (tmp_path / "proc/1/comm").write_text("nv-fabricmanage\n")
    assert find_nvswitches(False, str(tmp_path)) == NvSwitches(1, True)
    assert found(machine(nvswitches=NvSwitches(1, True))) == []


def test_a_uuid_is_a_fault_only_for_a_vllm_that_cannot_read_it(stack, rig):
    env = {"CUDA_VISIBLE_DEVICES": UUID}
    assert stack.check(env=env).findings == []
    stack.write("vllm/platforms/interface.py", "def f():\n    return int(physical_device_id)\n")
    report = stack.check(env=env)
    assert (report.graded, report.mended["CUDA_VISIBLE_DEVICES"]) == (
        ["error visible-devices"],
        "1",
    )
    assert stack.check(env=report.mended).findings == []
    instance = stack.check(rig=rig("mig 2"), env={"CUDA_VISIBLE_DEVICES": MIG})
    # A number would name the whole GPU, and with it another tenant's instance.
    assert (instance.graded, instance.mended) == (["error visible-devices"], {})


@pytest.mark.parametrize(
    ("value", "graded"),
    [("0,1,", []), ("0,-1", []), ("0,2", ["warning visible-devices"]),
     ("5", ["error no-gpu-visible"]), ("all", ["error no-gpu-visible"])],
)  # fmt: skip
def test_entries_that_cuda_drops(value, graded, stack):
    assert stack.check(env={"CUDA_VISIBLE_DEVICES": value}).graded == graded


def test_expected_gpus(stack, tmp_path):
    assert stack.check("--expect-gpus", "2").findings == []
    assert stack.check("--expect-gpus", "3").graded == ["error too-few-gpus"]
    hidden = stack.check("--expect-gpus", "2", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert "CUDA_VISIBLE_DEVICES is '1'" in hidden.words
    assert stack.check("--expect-gpus", "1", rig="driver-not-loaded").roots == ["no-gpu-visible"]
    saved = running.doctor("snapshot", "--python", stack.root).stdout
    assert running.check("--from", "-", "--expect-gpus", "4", stdin=saved).roots == ["too-few-gpus"]


def test_a_busy_gpu_and_who_has_it(stack, rig):
    busy = rig(f"holder {os.getpid()}", gpus="1x sm 9.0 total 80000 used 30000 NVIDIA H100")
    report = stack.check(rig=busy)
    assert (report.status, report.graded) == (0, ["warning gpu-busy"])
    with open("/proc/self/comm") as name:
        assert (
            f"29 GiB of 78 GiB is held by pid {os.getpid()} ({name.read().strip()})" in report.words
        )
    assert report.first["remedy"]["flags"] == ["--gpu-memory-utilization", "0.61"]
    assert report.commands == ""


def test_a_free_gpu_is_offered(stack, rig):
    mixed = rig(
        "gpu 1x sm 9.0 total 80000 used 1 H100", gpus="1x sm 9.0 total 80000 used 70000 H100"
    )
    assert stack.check(rig=mixed, env=stack.check(rig=mixed).mended).findings == []


def test_what_the_driver_reserves_is_not_another_process(stack, rig):
    small = "1x sm 8.6 total 4096 used 500 NVIDIA RTX A1000"
    assert stack.check(rig=rig(gpus=small)).roots == ["gpu-busy"]
    assert stack.check(rig=rig("reserved 400", gpus=small)).findings == []


@pytest.mark.parametrize("version", ["0.35.0+rocm700", "0.35.0+cpu", "0.35.0+xpu"])
def test_builds_for_other_hardware_get_no_cuda_alarm(stack, version):
    stack.install_vllm(version, cudart="libc10.so")
    stack.package("triton", "3.2.0")
    for simulated in ("driver-not-loaded", "gpu-lost", "3090-r470"):
        report = stack.check("--strict", "--expect-gpus", "2", rig=simulated)
        assert report.findings == []
        assert "not built for CUDA" in report.not_checked["no-gpu-visible"]


def test_a_tpu_plugin_on_the_cuda_wheel():
    none = absent("no NVIDIA driver is loaded")
    assert found(machine(gpus=none, driver=none)) == ["error no-gpu-visible"]
    assert found(machine(dist("tpu-inference", "0.35.0"), gpus=none, driver=none)) == []
