"""`check` on simulated machines, through the real NVML binding, and with toolkits on disk."""

import os
import uuid

import pytest

from doctor.collect.machine.host import read_host
from tests.support.running import doctor, still_running

MIXED, PCIE = "mixed-gpus", "pcie-custom-allreduce"


@pytest.mark.parametrize(
    ("rig", "env", "roots"),
    [
        ("3x3090-1x3090ti", {}, [MIXED, PCIE]),
        ("3x3090-1x3090ti", {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [PCIE]),
        ("3x3090-1x3090ti", {"CUDA_VISIBLE_DEVICES": "0,1"}, [MIXED]),
        ("4xa10", {}, [PCIE]),
        ("4xa10", {"CUDA_VISIBLE_DEVICES": "1,3"}, []),
        ("4xa10", {"CUDA_VISIBLE_DEVICES": ""}, ["no-gpu-visible"]),
        ("8xh100", {}, []),
        ("4xh20", {}, []),
        ("gb10", {}, []),
        ("3090-r530", {}, []),
        ("3090-r470", {}, ["driver-too-old"]),
        ("driver-not-loaded", {}, ["no-gpu-visible"]),
    ],
)
def test_machines(stack, rig, env, roots):
    report = stack.check(rig=rig, env=env)
    assert report.roots == roots
    assert report.status == bool({"no-gpu-visible", "driver-too-old"} & set(roots))


def test_the_all_reduce_warning_says_what_is_lost(stack):
    report = stack.check(rig="4xa10")
    assert (report.verdict, report.first["severity"]) == ("warnings", "warning")
    assert "falls back to NCCL" in report.words
    assert "What is lost" in report.words
    assert stack.check("--strict", rig="4xa10").status == 1
    assert stack.check("--strict", "--ignore", PCIE, rig="4xa10").status == 0


@pytest.mark.parametrize(
    ("rig", "root", "words"),
    [
        ("nvml-hangs", "gpu-unhealthy", "NVML did not answer within 2 s"),
        ("nvml-crashes", "gpu-unhealthy", "NVML crashed (Segmentation fault)"),
        ("gpu-lost", "gpu-unhealthy", "GPU 1: GPU is lost"),
        ("gpu-forbidden", "gpu-unhealthy", "GPU 1: Insufficient Permissions"),
        ("driver-upgraded", "driver-library-mismatch", "version mismatch"),
    ],
)
def test_nvml_in_trouble_is_named_and_leaves_no_process(stack, rig, root, words):
    mark = str(uuid.uuid4())
    report = stack.check("--timeout", "2", rig=rig, env={"MARK": mark})
    assert (report.status, report.roots) == (rig != "nvml-hangs", [root])
    assert words in report.words
    assert words in report.not_checked[MIXED]
    assert "torch-abi-mismatch" not in report.not_checked
    assert not still_running(mark)


@pytest.fixture
def toolkits(tmp_path):
    """Three toolkits that tell their versions in three ways."""
    for version in ("11.8", "12.0", "12.1"):
        nvcc = tmp_path / f"local/cuda-{version}/bin/nvcc"
        nvcc.parent.mkdir(parents=True)
        nvcc.write_text(
            f"#!/bin/sh\necho 'Cuda compilation tools, release {version}, V{version}.1'\n"
        )
        nvcc.chmod(0o755)
    (tmp_path / "local/cuda-12.0/version.json").write_text(
        '{"cuda": {"name": "CUDA SDK", "version": "12.0.1"}}'
    )
    (tmp_path / "local/cuda-12.1/include").mkdir()
    (tmp_path / "local/cuda-12.1/include/cuda_runtime_api.h").write_text(
        "#define CUDART_VERSION  12010\n"
    )
    (tmp_path / "local/cuda").symlink_to("cuda-11.8")
    return tmp_path / "local"


def test_toolkits_are_all_listed_and_an_unused_old_one_is_no_fault(stack, toolkits):
    env = {"PATH": f"{toolkits}/cuda/bin:/usr/bin:/bin"}
    report = stack.check(env=env)
    ours = [t for t in report.json["machine"]["toolkits"] if t["root"].startswith(str(toolkits))]
    assert [(t["version"], t["selected_by"]) for t in ours] == [
        ("11.8", "PATH"), ("12.0", None), ("12.1", None),
    ]  # fmt: skip
    assert report.findings == []
    text = " ".join(doctor("-v", "--python", stack.root, env=env).stdout.split())
    assert f"11.8 {toolkits}/cuda-11.8, in use (PATH); not needed" in text
    assert f"12.1 {toolkits}/cuda-12.1, not in use" in text


def test_a_toolkit_that_a_jit_build_would_use_must_fit(stack, toolkits):
    stack.package("flashinfer-python", "0.2.5")
    env = {"PATH": f"{toolkits}/cuda/bin:/usr/bin:/bin"}
    report = stack.check(env=env)
    assert (report.status, report.roots) == (0, ["toolkit-mismatch"])
    assert stack.check(env={**env, **report.first["remedy"]["env"]}).findings == []
    assert stack.check(env={**env, "CUDA_HOME": toolkits / "cuda-12.0"}).findings == []
    blackwell = stack.check(rig="rtx5090", env={"CUDA_HOME": toolkits / "cuda-12.1"})
    assert "takes CUDA 12.8 or newer" in blackwell.words


def test_an_nvcc_that_hangs(stack, toolkits):
    stack.package("flashinfer-python", "0.2.5")
    (toolkits / "cuda/bin/nvcc").write_text("#!/bin/sh\nsleep 60\n")
    report = stack.check("--timeout", "2", env={"CUDA_HOME": toolkits / "cuda"})
    assert report.not_checked == {
        "toolkit-mismatch": f"{toolkits}/cuda-11.8/bin/nvcc did not answer within 2 s"
    }


def test_pips_nvcc_is_listed_without_being_run(stack):
    stack.write("nvidia/cu13/bin/nvcc", "#!/bin/sh\necho release 1.0\n").chmod(0o755)
    stack.record("nvidia-cuda-nvcc", "13.0.88", "nvidia/cu13")
    listed = {"root": f"{stack.site}/nvidia/cu13", "version": "13.0", "selected_by": None}
    assert listed in stack.check().json["machine"]["toolkits"]


def test_the_host(tmp_path):
    bare = read_host({}, str(tmp_path))
    assert (bare.container, bare.wsl, bare.shm_total) == (None, False, None)
    assert bare.memory_total == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    (tmp_path / ".dockerenv").touch()
    (tmp_path / "proc/sys/kernel").mkdir(parents=True)
    (tmp_path / "proc/sys/kernel/osrelease").write_text("5.15.167.4-microsoft-standard-WSL2\n")
    inside = read_host({}, str(tmp_path))
    assert (inside.container, inside.wsl) == ("Docker", True)
    assert read_host({"KUBERNETES_SERVICE_HOST": "x"}, str(tmp_path)).container == "Kubernetes"
