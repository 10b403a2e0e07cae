"""Which stack is chosen on which machine."""

from ctypes.util import find_library

import pytest

COMMIT = "a" * 40
UP_TO_HOPPER = ("70", "75", "80", "90")


@pytest.mark.parametrize(
    ("target", "rig", "reason", "advice"),
    [
        ("cu121", "rtx5090", "no kernels for the NVIDIA GeForce RTX 5090", "--vllm 0.34.0"),
        ("cu130", "a100-r535", "needs CUDA 13, and the driver stops at CUDA 12.2", "to 580"),
        ("cu130", "v100", "no kernels for the", "--vllm 0.19.1"),
    ],
)
def test_a_target_that_cannot_run_here_is_refused(harness, target, rig, reason, advice):
    words = harness.fix("--target", target, "--yes", rig=rig, expect=2).words
    assert reason in words
    assert advice in words
    assert not harness.venv.exists()
    forced = harness.fix("--target", target, "--force", "--dry-run", rig=rig).words
    assert "It cannot run on this machine" in forced


@pytest.mark.parametrize(
    ("rig", "chosen"),
    [("rtx5090-r570", "0.11.2"), ("rtx5090", "0.34.0"), ("4xh20", "0.8.5.post1")],
)
def test_with_no_venv_auto_creates_the_newest_that_runs(harness, rig, chosen):
    words = harness.doctor("fix", "--dry-run", rig=rig).words
    assert f"Plan: create {harness.folder}/.venv" in words
    assert f"vllm=={chosen}," in words


def test_with_no_gpu_it_asks_for_a_target(harness):
    words = harness.doctor("fix", "--yes", expect=2, rig="driver-not-loaded").words
    assert "name a target" in words
    assert "vllm-doctor fix --target cu128" in words


def test_a_driver_too_old_for_any_release_is_named(harness):
    assert "driver to 580" in harness.doctor("fix", rig="3090-r470", expect=2).words


def test_a_host_with_no_driver_is_verified_statically(harness):
    harness.index.add(harness.wheels.vllm("0.8.4", "2.6.0", needs_driver=True))
    if find_library("cuda"):
        pytest.skip("this host has a driver")
    assert "Verified statically" in harness.fix("--vllm=0.8.4", "--yes-if-new", rig=None).words
    assert harness.loads()


def test_the_version_changes_only_on_a_yes_to_that_question(harness):
    # A shipped lock would name the real wheels' hashes.
    harness.know_releases_up_to("0.10.2")
    harness.index.add(harness.wheels.vllm("0.8.5.post1", "2.6.0", kernels=UP_TO_HOPPER))
    harness.index.add(harness.wheels.vllm("0.10.2", "2.8.0"), date="2025-09-13")
    harness.index.add(harness.wheels.torch("2.8.0", new_abi=True))
    harness.install("vllm==0.8.5.post1", "transformers<5")
    blackwell = {"rig": "rtx5090-r570"}
    assert "--vllm 0.10.2" in harness.fix("--yes", expect=2, **blackwell).words
    assert harness.answering(["n"], **blackwell)[0] == 2
    assert harness.answering(["y", "y"], "--yes", **blackwell)[0] == 2
    assert harness.versions()["vllm"] == "0.8.5.post1"
    status, words = harness.answering(["y", "y"], **blackwell)
    assert (status, "Change to vLLM 0.10.2" in words) == (0, True)
    assert harness.versions()["vllm"] == "0.10.2"


@pytest.fixture
def built_for_cuda_13(harness):
    wheel_builder, index = harness.wheels, harness.index
    index.add(wheel_builder.vllm("0.99.0", "2.11.0", cudart=13, kernels=UP_TO_HOPPER))
    index.add(wheel_builder.torch("2.11.0", new_abi=True))
    harness.install("vllm==0.99.0")
    torch = wheel_builder.torch("2.11.0", new_abi=True, local="+cu124")
    index.files["/torch/cu124/torch/"] = f'<a href="/other/{torch.name}">torch</a>'.encode()
    index.files[f"/other/{torch.name}"] = torch.read_bytes()
    names = ("cu118", "cu124", "cu129")
    return {
        name: wheel_builder.vllm(f"0.99.0+{name}", "2.11.0", kernels=UP_TO_HOPPER) for name in names
    }


def test_another_build_of_the_same_release_comes_first(harness, built_for_cuda_13):
    harness.index.publish("0.99.0", COMMIT, built_for_cuda_13)
    assert "Another build takes the place of vLLM 0.99.0" in harness.fix("--yes").words
    versions = harness.versions()
    assert (versions["vllm"], versions["torch"]) == ("0.99.0+cu124", "2.11.0+cu124")
    assert harness.loads()


@pytest.mark.usefixtures("built_for_cuda_13")
def test_then_another_release_and_then_the_driver(harness):
    dead = {"VLLM_DOCTOR_VLLM_INDEX": "http://127.0.0.1:1"}
    words = harness.fix("--yes", expect=2, env=dead).words
    assert "another build of it may exist" in words
    assert words.index("--vllm 0.19.1") < words.index("update the NVIDIA driver to 580")


def test_kernels_that_no_table_knows_are_judged_once_built(harness):
    harness.index.add(harness.wheels.vllm("0.99.1", "2.7.0", kernels=("90", "100")))
    assert "gpu-arch-unsupported" in harness.fix("--vllm=0.99.1", "--yes", expect=2).words
    assert not harness.venv.exists()
    harness.fix("--vllm=0.99.1", "--yes", "--force")
    assert harness.loads()


def test_a_python_that_the_release_does_not_support_is_refused(harness):
    words = harness.fix("--target=cu130", "--python-version=3.9", "--force", expect=2).words
    assert "is for Python 3.11, 3.12, 3.13, 3.14, not 3.9" in words
