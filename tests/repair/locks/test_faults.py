"""A finished lock is for one CUDA, and holds nothing that `check` would report."""

import json
import sys

import pytest

from doctor.data.cuda import BINDINGS, RUNTIMES
from doctor.data.targets import TARGETS
from doctor.repair.stacks.lock_faults import cuda_faults, version_faults
from doctor.repair.stacks.shipped import shipped_lock
from tests.support.build_contexts import PYTHON, BuildContext

COMMIT, ARM = "a" * 40, "cp38-abi3-manylinux_2_28_aarch64"
VARIANT = ("lock", PYTHON, "--vllm=0.34.0+cu124")


@pytest.fixture
def variant(harness):
    """A build for CUDA 12, whose torch and torchcodec are for CUDA 13 on the default index."""
    wheels, index = harness.wheels, harness.index
    index.add(wheels.torch("2.14.0", new_abi=True), wheels.pure("torchcodec", "0.17.0"))
    index.add(wheels.pure("torchcodec", "0.16.0"))
    vllm = wheels.vllm("0.34.0+cu124", "2.14.0", requires=["torchcodec>=0.16"])
    index.publish("0.34.0", COMMIT, {"cu124": vllm})
    return lambda torch, codec: index.publish_torch(
        "cu124",
        wheels.torch(torch, new_abi=True, local="+cu124"),
        *([wheels.pure("torchcodec", f"{codec}+cu124")] if codec else []),
    )


def test_an_older_build_for_the_right_cuda_beats_a_newer_one_for_another(harness, variant):
    variant("2.14.0", "0.16.0")
    text = harness.doctor(*VARIANT).stdout
    assert "/cu124/torchcodec-0.16.0" in text
    assert "/cu124/torch-2.14.0" in text


@pytest.mark.parametrize(
    ("torch", "codec", "said"),
    [
        ("2.14.0", None, "no cu124 build of torchcodec 0.17.0"),
        ("2.13.0", "0.17.0", "no cu124 build of torch 2.14.0"),
    ],
)
def test_a_build_that_pytorchs_index_lacks_is_refused(harness, variant, torch, codec, said):
    variant(torch, codec)
    assert said in harness.doctor(*VARIANT, "--force", expect=2).words


def test_the_smallest_change_takes_all_of_torchs_packages_from_one_cuda(harness, variant):
    variant("2.14.0", "0.16.0")
    (own,) = harness.wheels.folder.glob("vllm-0.34.0+cu124-*")
    harness.install(own, "transformers==4.51.3")
    harness.install("torch==2.7.0")
    plan = harness.fix("--dry-run").words
    assert "torch 2.7.0 -> 2.14.0+cu124" in plan
    assert "torchcodec 0.17.0 -> 0.16.0+cu124" in plan


def test_xformers_comes_from_the_same_index_as_torch(harness):
    wheels, index = harness.wheels, harness.index
    xformers = wheels.pure("xformers", "0.0.33.post1")
    index.add(xformers)
    vllm = wheels.vllm("0.11.2+cu130", "2.9.0", requires=["xformers==0.0.33.post1"])
    index.publish("0.11.2", COMMIT, {"cu130": vllm})
    index.publish_torch("cu130", wheels.torch("2.9.0", new_abi=True, local="+cu130"), xformers)
    text = harness.doctor("lock", PYTHON, "--vllm=0.11.2+cu130").stdout
    assert "/cu130/xformers-0.0.33.post1" in text
    assert "Known fault" not in text


def test_a_given_lock_with_xformers_for_another_cuda_is_only_noted(harness):
    pins = ("vllm==0.11.2+cu130", "torch==2.9.0+cu130", "xformers==0.0.33.post1")
    lines = (f"{pin} --hash=sha256:{'0' * 64}\n" for pin in pins)
    (harness.folder / "given.txt").write_text("".join(lines))
    text = harness.doctor("lock", PYTHON, "--lock=given.txt").stdout
    assert "Known fault: xformers 0.0.33.post1 is built for CUDA 12" in text


def test_the_bindings_follow_the_runtime(harness):
    harness.index.add(*(harness.wheels.pure("cuda-bindings", v) for v in ("12.9.4", "13.0.3")))
    harness.index.add(harness.wheels.vllm("0.8.4", "2.6.0", requires=["cuda-bindings"]))
    assert "cuda-bindings==12.9.4 " in harness.doctor("lock", PYTHON, "--vllm=0.8.4").stdout


def test_an_added_package_for_another_cuda_is_refused(harness):
    harness.index.add(harness.wheels.pure("torchcodec", "0.17.0"))
    words = BuildContext(harness, PYTHON, "--vllm=0.8.5", "--with=torchcodec", expect=2).words
    assert "torchcodec 0.17.0 is built for CUDA 13" in words


def test_arm_gets_no_cpu_only_torch(harness):
    snapshot = json.loads(harness.doctor("snapshot", "--python", sys.executable).stdout)
    snapshot["host"]["value"]["machine"] = "aarch64"
    (harness.folder / "arm.json").write_text(json.dumps(snapshot))
    pure, index, lock = harness.wheels.pure, harness.index, ("lock", PYTHON, "--from=arm.json")
    index.add(pure("vllm", "0.11.2", tag=ARM, requires=["torch==2.9.0"]))
    index.add(pure("torch", "2.9.0", tag=ARM))
    words = harness.doctor(*lock, "--vllm=0.11.2", expect=2).words
    assert "torch 2.9.0 for aarch64 has no CUDA" in words
    assert "--vllm 0.20.0" in words

    needs = ["torch==2.9.0", "torchvision==0.24.0"]
    own = pure("vllm", "0.11.2+cu129", tag=ARM, requires=needs)
    index.publish("0.11.2", COMMIT, {"cu129": own})
    # A wheel with no local tag is told from the default index's by its address.
    vision = pure("torchvision", "0.24.0", tag=ARM)
    index.add(vision)
    index.publish_torch("cu129", pure("torch", "2.9.0+cu129", tag=ARM), vision)
    text = harness.doctor(*lock, "--vllm=0.11.2+cu129").stdout
    assert "/cu129/torch-2.9.0" in text
    assert "/cu129/torchvision-0.24.0" in text


@pytest.mark.parametrize(
    ("pins", "said"),
    [
        ("vllm==0.9.2 transformers==5.0.0", "transformers 5.0.0: no tokenizer can be loaded"),
        ("vllm==0.8.5 torch==2.6.0+cpu", "torch 2.6.0+cpu has no CUDA"),
        ("vllm==0.34.0 torch==2.14.0+cu129", "vllm 0.34.0 is built for CUDA 13"),
        ("vllm==0.8.5 torch==2.7.0", "vllm 0.8.5 is built for torch 2.6.0"),
    ],
)
def test_a_given_lock_that_cannot_work_is_taken_only_by_force(harness, pins, said):
    lines = (f"{pin} --hash=sha256:{'0' * 64}\n" for pin in pins.split())
    (harness.folder / "given.txt").write_text("".join(lines))
    command = ("lock", "--python-version=3.12", "--lock=given.txt")
    assert said in harness.doctor(*command, expect=2).words
    assert said in harness.doctor(*command, "--force").stdout


def test_the_lock_of_a_venv_names_what_it_leaves_out(harness):
    harness.wrong_torch("cowsay==1.0")
    result = harness.doctor("lock", "--python=venv")
    assert "cowsay 1.0" in result.stderr
    assert "cowsay 1.0" in result.stdout


def test_a_lock_of_the_newest_dependencies_passes_the_check(harness):
    harness.index.dates = False
    harness.doctor("lock", PYTHON, "--vllm=0.9.2", "-o", "lock.txt")
    harness.install("--require-hashes", "-r", "lock.txt")
    assert harness.check().findings == []
    text = harness.doctor("lock", PYTHON, "--lock=lock.txt").stdout
    assert text == (harness.folder / "lock.txt").read_text()


@pytest.mark.parametrize("target", TARGETS)
def test_a_shipped_lock_has_no_fault_and_is_for_its_targets_cuda(target):
    shipped = shipped_lock(target)
    for python in shipped.pythons:
        lock = shipped.for_python(python, shipped.machine)
        assert [*cuda_faults(lock.pins, lock.machine), *version_faults(lock.pins)] == []
        for name in lock.versions.keys() & {*RUNTIMES, *BINDINGS}:
            assert lock.versions[name].startswith(f"{TARGETS[target].driver_cuda[0]}.")
