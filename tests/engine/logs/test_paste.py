"""Pasted reports fill the snapshot, so that the rules of `check` judge them."""

import pytest

from tests.support.logs import HEALTHY, first, graded, raised, snapshot_of, words

SMI = """\
| NVIDIA-SMI 535.104.05             Driver Version: 535.104.05   CUDA Version: 12.2     |
|-----------------------------------------+----------------------+----------------------+
|   0  NVIDIA A10                     Off | 00000000:17:00.0 Off |                    0 |
|  0%   31C    P8              15W / 150W |      4MiB / 23028MiB |      0%      Default |
+-----------------------------------------+----------------------+----------------------+
|   1  Tesla T4                       Off | 00000000:65:00.0 Off |                    0 |
| N/A   40C    P8               9W /  70W |      2MiB / 15360MiB |      0%      Default |
"""
TOPOLOGY = "\tGPU0\tGPU1\tGPU2\nGPU0\t X \tNV4\tSYS\nGPU1\tNV4\t X \tSYS\nGPU2\tSYS\tSYS\t X \n"
LISTS = {
    "pip list": "Package Version\n------- -------\ntransformers 5.1.0\nvllm     0.8.5.post1\n",
    "pip freeze": "transformers==5.1.0\nvllm==0.8.5.post1\n",
    "uv": "Installed 2 packages in 9ms\n + transformers==5.1.0\n + vllm==0.8.5.post1\n",
    "conda list": "transformers  5.1.0  pypi_0  pypi\nvllm  0.8.5.post1  pypi_0  pypi\n",
    "collect_env": "[pip3] transformers==5.1.0\nvLLM Version: 0.8.5.post1\n",
}


def report(layout, torch="2.6.0+cu124", driver="550.54.14", works=True, gpus=1, vllm="0.8.5.post1"):
    fields = {
        "PyTorch version": torch,
        "CUDA used to build PyTorch": {"cu124": "12.4", "cu126": "12.6"}.get(torch[-5:], "None"),
        "OS": "Ubuntu 22.04.4 LTS (x86_64)",
        "Libc version": "glibc-2.35",
        "Python version": "3.12.3 (main) [GCC 11.4.0] (64-bit runtime)",
        "Is CUDA available": works,
        "GPU models and configuration": "".join(f"\nGPU {n}: NVIDIA A10" for n in range(gpus)),
        "Nvidia driver version": driver,
        "vLLM Version": vllm,
    }
    width = 29 * (layout == "new")
    return "".join(f"{name:{width or 1}}: {value}\n" for name, value in fields.items())


@pytest.mark.parametrize("layout", ["old", "new"])
def test_collect_env(layout):
    snapshot = snapshot_of(report(layout))
    assert (snapshot.torch.value.cuda, snapshot.driver.value.cuda) == ((12, 4), (12, 4))
    assert [gpu.capability for gpu in snapshot.gpus.value] == [(8, 6)]
    assert graded(report(layout)) == []
    assert graded(report(layout, driver="470.82.01", works=False))[0] == "error driver-too-old"
    assert graded(report(layout, torch="2.6.0+cpu", works=False)) == ["error torch-cpu-build"]
    assert graded(report(layout, torch="2.7.0+cu126")) == [
        "warning torch-abi-mismatch",
        "requirement-conflict < torch-abi-mismatch",
    ]


def test_what_the_report_shows_to_work_is_no_error():
    assert "error driver-too-old" not in graded(report("new", driver="470.82.01", works=True))


def test_a_report_with_no_gpu_may_come_from_a_container():
    finding = first(report("new", works=False, gpus=0, driver="Could not collect"))
    assert finding.id == "no-gpu-visible"
    assert "--gpus all" in words(finding)
    assert "modprobe" not in words(finding)


def test_a_development_build_is_not_judged_by_its_number():
    assert graded("transformers==5.1.0\nvllm==0.1.dev9+gabc\n") == []


def test_a_cpu_build_of_vllm_is_healthy_with_a_cpu_torch():
    text = report("new", torch="2.6.0+cpu", works=False, gpus=0, driver="Could not collect")
    assert graded(text) == []


@pytest.mark.parametrize("kind", LISTS)
def test_any_list_of_packages(kind):
    assert graded(LISTS[kind]) == ["error transformers-too-new"]
    assert graded(LISTS[kind].replace("5.1.0", "4.51.3")) == []


def test_nvidia_smi():
    snapshot = snapshot_of(SMI)
    assert snapshot.driver.value.cuda == (12, 2)
    listed = [(gpu.name, gpu.memory_total >> 20) for gpu in snapshot.gpus.value]
    assert listed == [("NVIDIA A10", 23028), ("Tesla T4", 15360)]
    assert graded(SMI) == ["warning mixed-gpus"]
    assert graded(f"{SMI}CUDA_DEVICE_ORDER=PCI_BUS_ID\n") == []


def test_topology():
    text = report("old", gpus=3) + TOPOLOGY
    assert "2 of 3 GPU pairs have no NVLink" in words(first(text))
    assert graded(text.replace("SYS", "NV4")) == []


def test_the_report_names_the_cause_of_what_the_log_shows():
    text = report("new", driver="470.82.01", works=False)
    text += raised("RuntimeError: No CUDA GPUs are available")
    assert graded(text)[0] == "error driver-too-old"
    assert "no-gpu-visible < driver-too-old" in graded(text)


def test_one_cause_in_both_is_one_finding_with_both_kinds_of_evidence():
    error = "AttributeError: GPT2Tokenizer has no attribute all_special_tokens_extended"
    text = LISTS["pip freeze"] + raised(error)
    assert graded(text) == ["error transformers-too-new"]
    assert "transformers 5.1.0 is too new for vLLM 0.8.5.post1" in first(text).evidence


def test_only_a_server_of_the_same_release_disproves_a_report():
    assert graded(LISTS["pip freeze"] + HEALTHY) == ["error transformers-too-new"]
    same = HEALTHY.replace("0.11.0", "0.8.5.post1")
    assert graded(LISTS["pip freeze"] + same) == ["warning transformers-too-new"]
