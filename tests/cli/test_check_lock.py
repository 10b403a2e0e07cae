"""`check --lock` judges a lock before it is installed."""

import sys

import pytest

from doctor.repair.stacks.shipped import shipped_names
from tests.support.running import ROOT, check, doctor

SOUND = "vllm==0.8.5\ntorch==2.6.0\ntransformers==4.51.3\n"


def judged(tmp_path, text, *flags, rig=None):
    (tmp_path / "lock.txt").write_text(text)
    return check("--lock", tmp_path / "lock.txt", *flags, rig=rig)


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_lock_passes_with_no_gpu(name):
    report = check("--lock", ROOT / f"lockfiles/{name}.txt", "--strict", rig=None)
    assert (report.status, report.findings) == (0, [])
    assert {"driver-too-old", "requirement-conflict"} <= report.not_checked.keys()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("4.51.3", "5.0.0", "transformers-too-new"),
        ("4.51.3", "3.5.1", "transformers-too-old"),
        ("2.6.0", "2.7.0", "torch-abi-mismatch"),
        ("2.6.0", "2.6.0+cpu", "torch-cpu-build"),
    ],
)
def test_a_fault_has_its_usual_id(tmp_path, old, new, cause):
    report = judged(tmp_path, SOUND.replace(old, new))
    assert (report.status, report.roots) == (1, [cause])
    assert report.commands == "vllm-doctor lock --vllm 0.8.5"
    assert judged(tmp_path, SOUND.replace(old, new), "--ignore", cause).status == 0


def test_its_vllm_is_held_against_the_machine(tmp_path):
    assert judged(tmp_path, SOUND, rig="2xa10").findings == []
    assert judged(tmp_path, SOUND, rig="rtx5090").roots[0] == "gpu-arch-unsupported"
    other = judged(tmp_path, SOUND.replace("0.8.5", "0.8.5+cu128"), rig="rtx5090")
    assert (other.findings, "gpu-arch-unsupported" in other.not_checked) == ([], True)


def test_what_is_not_pinned_or_not_known_is_not_passed_in_silence(tmp_path):
    report = judged(tmp_path, f"{SOUND}ray>=2\n-e .\n")
    assert report.not_checked["requirement-conflict"] == "ray>=2, -e . pin no version"
    assert judged(tmp_path, "vllm==9.9\n").verdict == "incomplete"
    (tmp_path / "none.txt").write_text("vllm>=0.8\nray==2\n")
    refused = doctor("check", "--lock", tmp_path / "none.txt")
    assert (refused.returncode, "it pins no vLLM" in refused.stderr) == (2, True)


def test_a_uv_lock_is_read_with_no_index(harness):
    project = '[project]\nname = "a"\nversion = "1"\ndependencies = ["vllm==0.8.5"]\n'
    python = 'requires-python = "=={}.{}.*"\n'.format(*sys.version_info)
    (harness.folder / "pyproject.toml").write_text(project + python)
    harness.uv("lock", "--python", sys.executable)
    harness.index.instead = (500, b"")
    report = check("--lock", harness.folder / "uv.lock", env=harness.env, rig=None)
    assert report.roots == ["transformers-too-new"]
    assert report.commands == f"vllm-doctor fix --python {harness.folder}/.venv"
