"""A conda environment or a system Python is changed file by file, and gets every byte back."""

import json
import os
import shutil
from itertools import count

import pytest

from doctor.repair.rollback import last_change, roll_back
from doctor.repair.venvs import moves
from doctor.repair.venvs.store import Store
from tests.support.kills import killed_at, restorer
from tests.support.repair_harness import fingerprint
from tests.support.running import ROOT, THOROUGH
from tests.support.wheels import wheel

MOVES = "os.rename os.rmdir os.mkdir subprocess.Popen"
WITH_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}


@pytest.fixture
def conda(harness):
    harness.wrong_torch("cowsay==1.0")
    harness.into_a_prefix(conda=True)
    harness.give_to_conda("cowsay")
    return harness


def test_only_the_faulty_package_is_replaced_and_all_comes_back(conda):
    conda.python("import torch, cowsay", env=WITH_BYTECODE)
    before, inodes = fingerprint(conda.venv), fingerprint(conda.venv, contents=False)
    assert "torch 2.7.0 -> 2.6.0" in conda.fix("--dry-run").words
    assert (fingerprint(conda.venv), conda.store.exists()) == (before, False)

    words = conda.fix("--yes", env=WITH_BYTECODE).words
    assert f"fix --rollback --python {conda.venv}" in words
    assert conda.loads()
    assert conda.check().roots == []
    now = fingerprint(conda.venv, contents=False)
    touched = {name for name in {*inodes, *now} if inodes.get(name) != now.get(name)}
    assert all("/torch" in name for name in touched)

    conda.python("import torch", env=WITH_BYTECODE)
    conda.fix("--rollback")
    assert fingerprint(conda.venv) == before


def test_another_release_brings_its_script_and_takes_the_old_files_away(conda):
    before = fingerprint(conda.venv)
    conda.fix("--vllm=0.9.2", "--with=cowsay", "--yes")
    versions = conda.versions()
    assert (versions["vllm"], versions["cowsay"]) == ("0.9.2", "1.0")
    assert conda.run(conda.venv / "bin/vllm").stdout == f"{conda.venv}\n"
    assert not list(conda.site.glob("vllm-0.8.5*"))
    conda.fix("--rollback")
    assert fingerprint(conda.venv) == before


@pytest.mark.usefixtures("drifting")
def test_a_package_of_condas_is_never_replaced(harness):
    harness.install("vllm==0.8.5", "transformers==5.0.0")
    harness.into_a_prefix(conda=True)
    harness.give_to_conda("transformers")
    before = fingerprint(harness.venv)
    words = harness.fix("--yes", expect=2).words
    assert f"conda install --prefix {harness.venv} 'transformers<=4.57.6'" in words
    assert fingerprint(harness.venv) == before


def test_nor_is_one_of_its_files_overwritten(conda):
    files = {"cowsay/__init__.py": "mine = True"}
    conda.index.add(wheel(conda.folder / "w", "careless", "1", files))
    before = fingerprint(conda.venv)
    assert "which conda installed" in conda.fix("--with=careless", "--yes", expect=2).words
    assert fingerprint(conda.venv) == before


def test_a_change_that_does_not_verify_is_taken_out_again(conda):
    conda.index.add(conda.wheels.vllm("0.8.4", "2.6.0", code="raise OSError('no')\n"))
    before = fingerprint(conda.venv)
    words = conda.fix("--vllm=0.8.4", "--yes", expect=2).words
    assert f"{conda.venv} is as it was" in words
    assert (fingerprint(conda.venv), conda.store.exists()) == (before, False)


def test_a_rollback_does_not_mix_its_files_with_a_later_install(conda):
    conda.fix("--yes")
    conda.install("torch==2.7.0")
    before = fingerprint(conda.venv)
    assert "torch-2.6.0.dist-info" in conda.fix("--rollback", expect=2).words
    assert fingerprint(conda.venv) == before


def test_a_system_python_is_changed_only_when_asked(harness):
    harness.wrong_torch()
    harness.into_a_prefix(conda=False)
    before = fingerprint(harness.venv)
    assert "is a system Python" in harness.fix("--yes", expect=2).words
    assert (
        harness.check().commands == f"vllm-doctor fix --python {harness.venv}/bin/python --system"
    )
    harness.fix("--yes", "--system")
    assert harness.loads()
    harness.fix("--rollback", "--system")
    assert fingerprint(harness.venv) == before


def test_one_that_the_systems_package_manager_owns_takes_pips_own_consent(harness):
    harness.wrong_torch()
    harness.into_a_prefix(conda=False)
    (harness.site.parent / "EXTERNALLY-MANAGED").touch()
    assert "PIP_BREAK_SYSTEM_PACKAGES" in harness.fix("--yes", "--system", expect=2).words
    harness.fix("--yes", "--system", env={"PIP_BREAK_SYSTEM_PACKAGES": "1"})
    assert harness.loads()


def test_the_kept_files_may_lie_on_another_file_system(harness, tmp_path):
    state = f"/dev/shm/{tmp_path.name}-{os.getpid()}"
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("there is no second file system")
    harness.wrong_torch()
    harness.into_a_prefix(conda=False)
    before, env = fingerprint(harness.venv), {"XDG_STATE_HOME": state}
    try:
        harness.fix("--yes", "--system", env=env)
        assert harness.loads()
        harness.fix("--rollback", "--system", env=env)
    finally:
        harness.run("rm", "-rf", state)
    assert fingerprint(harness.venv) == before


def test_a_venv_too_can_be_changed_in_place(harness):
    harness.wrong_torch()
    before, inode = fingerprint(harness.venv), harness.venv.stat().st_ino
    harness.fix("--yes", "--in-place")
    assert (harness.loads(), harness.venv.stat().st_ino) == (True, inode)
    harness.fix("--rollback")
    assert fingerprint(harness.venv) == before


def test_the_new_files_are_as_open_as_the_folder_whatever_the_umask(conda):
    before = os.umask(0o077)
    try:
        assert conda.answering([], "--yes", env={"UV_CACHE_DIR": conda.folder / "new"})[0] == 0
    finally:
        os.umask(before)
    assert all(path.stat().st_mode & 0o004 for path in conda.site.glob("torch*/**/*"))


def test_a_variable_is_overridden_in_a_conda_environment_too(harness):
    harness.healthy()
    harness.into_a_prefix(conda=True)
    before, rig = fingerprint(harness.venv), {"rig": "3x3090-1x3090ti"}
    harness.fix("--yes", **rig)
    assert harness.python("import os; print(os.environ['CUDA_DEVICE_ORDER'])") == "PCI_BUS_ID"
    assert "mixed-gpus" not in harness.check(**rig).roots
    harness.fix("--rollback")
    assert fingerprint(harness.venv) == before


def test_after_a_kill_at_any_step_the_next_run_gives_the_old_state_or_the_new(conda):
    conda.doctor("lock", "--vllm", "0.8.5", "--python", conda.venv, "-o", "lock.txt")
    old, restore, mixed = fingerprint(conda.venv), restorer(conda), 0
    for step in count(0, 1 if THOROUGH else 5):
        if not killed_at(conda, step, "--lock", "lock.txt", "--yes", events=MOVES):
            break
        mixed += fingerprint(conda.venv) != old
        if step % 2:
            conda.fix("--lock", "lock.txt", "--yes")
            assert conda.loads()
        conda.run_doctor("fix", "--rollback", "--python", conda.venv)
        assert fingerprint(conda.venv) == old, step
        restore()
    assert mixed >= 3


def test_a_rollback_that_is_killed_is_finished_by_the_next(conda):
    old = fingerprint(conda.venv)
    conda.fix("--yes")
    assert json.loads((conda.store / "journal.json").read_text())["schema"] == 2
    restore = restorer(conda)
    for step in count(0, 1 if THOROUGH else 3):
        if not killed_at(conda, step, "--rollback", events=MOVES):
            break
        conda.run_doctor("fix", "--rollback", "--python", conda.venv)
        assert fingerprint(conda.venv) == old, step
        restore()
    assert step > 10


def test_a_stored_change_in_place_still_rolls_back(tmp_path):
    store = Store(tmp_path / "env")
    shutil.copytree(ROOT / "tests/stored/repair/store.schema-2", store.folder)
    for listing in store.folder.rglob("*.json"):
        listing.write_text(listing.read_text().replace("/srv", str(tmp_path)))
    kept = store.folder / "previous-1"
    moves.place_in(kept, tmp_path).parent.mkdir(parents=True)
    moves.place_in(kept, "/srv").rename(moves.place_in(kept, tmp_path))
    site = "env/lib/python3.12/site-packages"
    for name in (f"{site}/demo.py", f"{site}/demo-1.dist-info/METADATA", "env/cuda-compat/a"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "requirements.txt").write_text("demo<2\n")

    roll_back(store, last_change(store))
    assert sorted(os.listdir(tmp_path / site)) == ["demo-2.dist-info", "demo.py"]
    assert (tmp_path / site / "demo.py").read_text() == "VERSION = 2\n"
    assert (tmp_path / "requirements.txt").read_text() == "demo\n"
    assert (os.listdir(tmp_path / "env"), store.journal().changes) == (["lib"], ())
