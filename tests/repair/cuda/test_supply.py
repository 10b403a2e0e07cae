"""`--cuda-compat`. `tests/real` installs NVIDIA's own packages, and nvcc."""

import sys

import pytest

from doctor.analysis.stacks.choice import why_no_compat
from doctor.analysis.stacks.machine import Machine
from doctor.collect.runtime import variables_script
from doctor.collect.runtime.context import Context
from doctor.data.cuda_compat import compat_packages
from doctor.repair.cuda import supply
from doctor.repair.errors import RepairError
from doctor.repair.plan import CudaParts
from tests.support.build_contexts import BuildContext
from tests.support.native import library
from tests.support.repair_harness import fingerprint

A100 = {"rig": "a100-r535"}


@pytest.mark.parametrize(
    ("name", "is_offered"),
    [
        *(
            (name, True)
            for name in ("Tesla T4", "NVIDIA A100-SXM4-80GB", "NVIDIA A10G", "NVIDIA L40S")
        ),
        *(
            (name, True)
            for name in ("NVIDIA H100 NVL", "NVIDIA H20", "NVIDIA B200", "NVIDIA GH200 480GB")
        ),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", True),
        *((name, False) for name in ("NVIDIA GeForce RTX 4090", "NVIDIA TITAN RTX", "NVIDIA GB10")),
        *((name, False) for name in ("NVIDIA RTX A6000", "Quadro RTX 8000", "NVIDIA T1000")),
    ],
)
def test_which_gpus_are_offered_it(name, is_offered):
    assert (why_no_compat(Machine((12, 2), {(8, 0): name}, branch=535)) is None) == is_offered


def test_a_driver_branch_that_nvidia_does_not_list_is_refused():
    assert "not 545" in why_no_compat(Machine((12, 3), {(8, 0): "NVIDIA A100"}, branch=545))


@pytest.mark.parametrize(
    ("rig", "vllm", "libcuda"),
    [("a100-r535", "0.36.0", "590.48.01"), ("4xh20", "0.34.0", "590.48.01")],
)
def test_the_plan_has_the_newest_release_that_the_branch_allows_and_the_licence(
    harness, rig, vllm, libcuda
):
    words = harness.fix("--target=auto", "--cuda-compat", "--dry-run", rig=rig).words
    assert f"vLLM {vllm} (released" in words
    assert f"libcuda {libcuda}" in words
    assert "--cuda-compat accepts the NVIDIA Driver License Agreement" in words


def test_it_is_never_taken_unasked_nor_for_a_geforce_nor_where_it_is_of_no_use(harness):
    words = harness.fix("--target=cu130", "--yes", expect=2, **A100).words
    assert f"fix --python {harness.venv} --target cu130 --cuda-compat" in words
    words = harness.fix("--target=auto", "--cuda-compat", rig="rtx5090-r570", expect=2).words
    assert "the NVIDIA GeForce RTX 5090 is not known to be one" in words
    words = harness.fix("--target=auto", "--cuda-compat", "--dry-run", rig="v100").words
    assert "No forward-compatibility libcuda is added" in words


def test_a_package_with_another_hash_changes_nothing(harness):
    harness.index.add(harness.wheels.vllm("0.99.0", "2.7.0", cudart=13, with_runtime=True))
    harness.install("vllm==0.99.0")
    package, before = compat_packages()[1], fingerprint(harness.venv)
    harness.index.files[f"/channel/{package.path}"] = b"something else"
    env = {"CONDA_CHANNEL": f"{harness.index.root}/channel"}
    words = harness.fix("--cuda-compat", "--yes", expect=2, env=env, **A100).words
    assert f"Contacting {harness.index.root}/channel, which is not your package index" in words
    assert "does not have the hash" in words
    assert fingerprint(harness.venv) == before


def test_the_image_gets_it_pinned_by_hash(harness):
    context = BuildContext(harness, "--target=cu130", "--cuda-compat", **A100)
    package = compat_packages()[1]
    assert context.text("lockfiles/cuda-compat.txt") == f"{package.path} {package.sha256}\n"
    assert "LD_LIBRARY_PATH=/opt/cuda/compat:" in context.dockerfile
    assert "NVIDIA Driver License Agreement" in context.words
    assert "cuInit has not been tried" in context.words
    assert "compat" not in BuildContext(harness, "--target=cu130", output="plain").dockerfile


def test_it_steps_aside_on_another_driver(tmp_path, monkeypatch):
    mends = list(supply.overrides_for(CudaParts(compat_packages()[1]), tmp_path))
    monkeypatch.setattr(variables_script, "DRIVER_VERSION", version := tmp_path / "version")
    version.write_text("535.183.01\n")
    assert variables_script.changes(mends, {}) == {"LD_LIBRARY_PATH": f"{tmp_path}/cuda-compat"}
    version.write_text("595.45.04\n")
    assert variables_script.changes(mends, {}) == {}


@pytest.mark.parametrize("code", [0, 803])
def test_cu_init_is_called_where_there_is_a_driver(tmp_path, monkeypatch, code):
    library(tmp_path / "libcuda.so.1", source=f"int cuInit(unsigned flags) {{ return {code}; }}")
    context = Context.current()._replace(env={"LD_LIBRARY_PATH": str(tmp_path)})
    monkeypatch.setattr(supply, "KERNEL_DRIVER", tmp_path / "absent")
    assert "has not been tried" in supply.try_cu_init(sys.executable, context)
    monkeypatch.setattr(supply, "KERNEL_DRIVER", tmp_path)
    if code:
        with pytest.raises(RepairError, match="CUDA error 803"):
            supply.try_cu_init(sys.executable, context)
    else:
        assert "succeeds" in supply.try_cu_init(sys.executable, context)
