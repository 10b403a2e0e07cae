"""`--with` and `--model`: a current trainer decides the release, and nothing goes back unsaid."""

import io
import json
import sys
import tarfile

import pytest

from doctor.repair.locks.requirements import parse_requirements
from tests.support.build_contexts import BuildContext
from tests.support.wheels import wheel

BACKEND = """
import shutil
def build_wheel(folder, *_, **__):
    return shutil.copy("{0}", folder).rpartition("/")[2]
"""


def trainer(harness, version, vllm, date, *requires):
    requires = [f'vllm{vllm}; extra == "vllm"', *requires]
    harness.index.add(harness.wheels.pure("trainer", version, requires=requires), date=date)


def locked(harness, *flags, **how):
    result = harness.doctor("lock", *flags, **how)
    return parse_requirements(result.stdout, harness.folder).versions, result.words


@pytest.mark.parametrize("given", ["trainer", "trainer[vllm]"])
def test_vllm_goes_back_for_the_newest_trainer(harness, given):
    trainer(harness, "0.4", ">=0.6", "2025-01-01")
    trainer(harness, "0.9", "==0.8.5", "2026-06-01")
    versions, words = locked(harness, "--target=auto", "--with", given)
    assert (versions["trainer"], versions["vllm"]) == ("0.9", "0.8.5")
    assert versions["transformers"] == "4.51.3"
    assert "With trainer 0.9" in words
    assert "vLLM 0.8.5 is taken in place of 0.19.1" in words


def test_a_named_release_stays_and_the_old_trainer_is_warned_of(harness):
    trainer(harness, "0.4", ">=0.6", "2025-01-01")
    trainer(harness, "0.9", "==0.8.5", "2026-06-01")
    context = BuildContext(harness, "--vllm=0.9.2", "--with=trainer")
    assert (
        "trainer 0.4 is far behind its newest release: 0.9 goes with vLLM 0.8.5, and --vllm 0.9.2 "
        "holds the stack as it is"
    ) in context.words


def test_a_conflict_is_one_sentence(harness):
    harness.index.add(harness.wheels.vllm("0.24.0", "2.7.0"))
    trainer(harness, "0.9", "==0.24.0", "2026-06-01")
    result = harness.doctor("lock", "--target=auto", "--with=trainer", expect=2, rig="rtx5090-r570")
    assert (
        "vllm-doctor: trainer goes with vLLM 0.24.0, which cannot run on this machine: it needs "
        "CUDA 13, and the driver stops at CUDA 12.8\n"
    ) in result.stderr
    harness.index.add(harness.wheels.pure("other", "1", requires=["cowsay<2"]))
    flags = ("--vllm=0.8.5", "--with=other", "--with=cowsay>=2")
    words = harness.doctor("lock", *flags, expect=2).words
    assert "other and cowsay>=2 cannot be installed together" in words


def test_fix_keeps_the_installed_vllm_where_it_can_and_moves_it_where_it_must(harness):
    harness.healthy()
    harness.fix("--with=cowsay", "--yes")
    assert harness.versions().items() >= {"cowsay": "2.0", "transformers": "4.51.3"}.items()
    trainer(harness, "0.9", ">=0.9", "2026-06-01")
    harness.fix("--with=trainer", "--yes")
    assert (
        harness.versions().items() >= {"vllm": "0.9.2", "trainer": "0.9", "cowsay": "2.0"}.items()
    )
    assert harness.loads()
    assert "Nothing to change" in harness.fix("--with=trainer", "--yes").words


def test_a_pin_of_the_release_moves_only_if_an_added_package_needs_it(harness):
    trainer(harness, "0.9", ">=0.6", "2026-06-01", "transformers>=4.53")
    versions, _ = locked(harness, "--vllm=0.8.5", "--with=trainer")
    assert versions["transformers"] == "4.57.6"


def source_only(harness, name):
    built = wheel(harness.folder / "built", name, "1")
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {
        "pyproject.toml": project.encode(),
        "backend.py": BACKEND.format(built.name).encode(),
        built.name: built.read_bytes(),
    }
    with tarfile.open(path := harness.folder / f"{name}-1.tar.gz", "w:gz") as archive:
        for member, data in files.items():
            info = tarfile.TarInfo(f"{name}-1/{member}")
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    harness.index.add(path)


def test_packages_with_no_wheel_are_all_named_and_can_be_allowed(harness):
    for name in ("sqlish", "wordy"):
        source_only(harness, name)
    trainer(harness, "0.9", ">=0.6", "2026-06-01", "sqlish", "wordy")
    flags = ("--vllm=0.8.5", "--with=trainer")
    words = harness.doctor("lock", *flags, expect=2).words
    assert "--with trainer --allow-source sqlish --allow-source wordy" in words
    allowed = ("--allow-source=sqlish", "--allow-source=wordy")
    harness.doctor("lock", *flags, *allowed, "-o", "lock.txt")
    harness.fix("--lock=lock.txt", "--yes")
    assert harness.versions()["wordy"] == "1"
    harness.doctor("lock", *flags, *allowed, "--lock-format=uv", "-o", "project")
    harness.uv("sync", "--locked", "--project=project", f"--python={sys.executable}")


def model(harness, architecture, kind):
    (folder := harness.folder / "model").mkdir()
    (folder / "config.json").write_text(
        json.dumps({"architectures": [architecture], "model_type": kind})
    )
    return f"--model={folder}"


def test_the_model_sets_the_oldest_release(harness):
    qwen = model(harness, "Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe")
    assert locked(harness, "--target=auto", rig="4xh20")[0]["vllm"] == "0.8.5.post1"
    versions, words = locked(harness, "--target=auto", qwen, rig="4xh20")
    assert versions["vllm"] == "0.19.1"
    assert "Not all models will run" in words
    words = harness.doctor("lock", "--target=auto", qwen, rig="rtx5090-r570", expect=2).words
    assert "no release with Qwen3_5MoeForConditionalGeneration runs on this driver" in words
    assert "driver to 595" in words
    assert "the first that can is 0.17.0" in locked(harness, "--vllm=0.8.5", qwen)[1]


def test_and_the_oldest_transformers(harness):
    harness.install("vllm==0.9.2", "transformers==4.51.3")
    glm = model(harness, "Glm4vForConditionalGeneration", "glm4v")
    assert "transformers 4.51.3 -> 4.53.1" in harness.fix(glm, "--yes").words
    assert "Nothing to change" in harness.fix(glm, "--yes").words


def test_a_model_that_cannot_be_read_stops_a_lock_but_not_an_image(harness):
    flags = ("--vllm=0.8.5", "--model=/models/it")
    assert (
        "configuration of /models/it cannot be read"
        in harness.doctor("lock", *flags, expect=2).words
    )
    assert "chosen without the model" in BuildContext(harness, *flags).words


def test_a_wheel_by_its_address(harness):
    plugin = harness.wheels.pure("my-plugin", "1", requires=["cowsay"])
    versions, _ = locked(harness, "--vllm=0.8.5", f"--with=My_Plugin @ {plugin.as_uri()}")
    assert (versions["my-plugin"], versions["cowsay"]) == ("1", "2.0")


def test_auto_keeps_to_what_an_installed_caller_allows(harness):
    files = {"trainer/__init__.py": "import vllm\n"}
    harness.index.add(harness.wheels.pure("trainer", "2", files=files, requires=["vllm<=0.9.2"]))
    harness.healthy("trainer")
    words = harness.fix("--target=auto", "--dry-run").words
    assert "vLLM 0.8.5 -> 0.9.2" in words
    assert "vLLM 0.19.1 runs here too, but an installed package does not allow it" in words
