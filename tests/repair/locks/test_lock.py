"""Locks: resolving them, their formats, and where their files come from."""

import json
import shlex
import shutil
import sys

import pytest

from tests.support.build_contexts import PYTHON
from tests.support.repair_harness import nightly
from tests.support.running import ROOT
from tests.support.wheels import wheel

FIRST, SECOND = "1" * 40, "2" * 40


def lock(harness, *arguments, **how):
    return harness.doctor("lock", PYTHON, *arguments, **how)


def test_a_release_gets_the_dependencies_of_its_day(harness):
    text = lock(harness, "--vllm=0.9.2").stdout
    assert "transformers==4.53.1 " in text
    assert "://" not in text


def test_with_no_dates_the_known_bounds_hold(harness):
    harness.index.dates = False
    result = lock(harness, "--vllm=0.9.2")
    assert "transformers==4.53.3 " in result.stdout
    assert "gives no dates" in result.stderr


def test_a_dependency_that_came_late_is_found(harness):
    harness.index.add(
        harness.wheels.vllm("0.8.4", "2.6.0", requires=["cowsay>=2"]), date="2025-04-15"
    )
    text = lock(harness, "--vllm=0.8.4").stdout
    assert "cowsay==2.0 " in text
    assert "transformers==4.57.6 " in text


def test_a_date_is_not_enough(harness):
    pure, index = harness.wheels.pure, harness.index
    wanted = ["nvidia-cuda-nvcc", "nvidia-cuda-runtime==13.0.96", "opencv-python-headless"]
    index.add(harness.wheels.vllm("0.8.4", "2.6.0", requires=wanted), date="2025-04-15")
    index.add(*(pure("nvidia-cuda-nvcc", version) for version in ("13.0.88", "13.5.1")))
    index.add(pure("nvidia-cuda-runtime", "13.0.96"), pure("opencv-python-headless", "4.12.0.88"))
    assert "does not fit here, so a video" in lock(harness, "--vllm=0.8.4").stderr
    index.add(*(pure("opencv-python-headless", v) for v in ("4.13.0.92", "5.0")), date="2026-02-01")
    text = lock(harness, "--vllm=0.8.4").stdout
    assert "nvidia-cuda-nvcc==13.0.88 " in text
    assert "opencv-python-headless==4.13.0.92 " in text


def test_every_wheel_that_an_installer_may_pick_has_its_hash(harness):
    for glibc, date in ((17, "2025-04-20"), (28, "2026-01-01"), (40, "2025-04-20")):
        tag = f"cp38-abi3-manylinux_2_{glibc}_x86_64"
        harness.index.add(harness.wheels.pure("transformers", "4.51.4", tag=tag), date=date)
    text = lock(harness, "--vllm=0.8.5").stdout
    assert text.partition("transformers==4.51.4")[2].partition("vllm==")[0].count("--hash") == 3
    harness.fix("--vllm=0.8.5", "--yes")


def test_a_release_that_does_not_exist(harness):
    assert "no version of vllm==0.9.9" in lock(harness, "--vllm=0.9.9", expect=2).words


def test_with_no_stack_named_it_is_what_fix_would_build(harness):
    harness.wrong_torch()
    text = harness.doctor("lock", "--python", harness.venv).stdout
    assert "torch==2.6.0 " in text
    assert "transformers==4.51.3 " in text


def test_a_refusal_offers_what_lock_itself_can_do(harness):
    harness.healthy()
    refusal = lock(harness, "--python=venv", rig="rtx5090", expect=2)
    assert "--force" not in refusal.words
    command = shlex.split(refusal.words.rpartition("vllm-doctor")[2])
    assert command[:3] == ["lock", "--python", "venv"]
    assert "vllm==0.8.5 " in harness.doctor(*command, rig="rtx5090").stdout


def test_a_targets_lock_needs_no_index_and_no_gpu(harness):
    dead = {"UV_DEFAULT_INDEX": "http://127.0.0.1:1"}
    text = harness.doctor("lock", "--target=cu128", env=dead, rig="driver-not-loaded").stdout
    assert text == (ROOT / "lockfiles/cu128.txt").read_text()


@pytest.mark.parametrize("dates", [True, False])
@pytest.mark.parametrize(
    ("form", "path"), [("requirements", "lock.txt"), ("pylock", "pylock.toml"), ("uv", "project")]
)
def test_each_format_installs_with_uv_and_with_fix(harness, form, path, dates):
    harness.index.dates = dates
    lock(harness, "--vllm=0.8.5", "--lock-format", form, "-o", path)
    if form == "uv":
        env = {"UV_PROJECT_ENVIRONMENT": harness.venv, "UV_DEFAULT_INDEX": ""}
        harness.uv("sync", "--locked", "--project", path, "--python", sys.executable, env=env)
    else:
        harness.uv("venv", "--python", sys.executable, harness.venv)
        harness.uv("pip", "sync", "--require-hashes", "--python", harness.venv, path)
    assert harness.loads()
    versions = harness.versions()
    shutil.rmtree(harness.venv)
    harness.fix("--lock", path, "--yes")
    assert harness.versions() == versions


@pytest.mark.parametrize("wanted", [["--lock-format=uv", "-o", "out"], ["--wheelhouse=out"]])
def test_no_format_takes_a_file_that_the_lock_does_not_vouch_for(harness, wanted):
    lock(harness, "--vllm=0.8.5", "-o", "lock.txt")
    harness.index.add(harness.wheels.pure("transformers", "4.51.3", script="changed"))
    harness.wheels.pure("transformers", "4.51.3")
    words = lock(harness, "--lock=lock.txt", *wanted, expect=2).words
    assert "no wheel of transformers 4.51.3 with the lock's hash" in words


def test_the_output_of_pip_freeze_is_hashed(harness):
    harness.healthy()
    (harness.folder / "frozen.txt").write_text(harness.uv("pip", "freeze", "--python=venv").stdout)
    assert lock(harness, "--lock=frozen.txt").stdout.count("--hash=sha256:") == 6


def test_someone_elses_file_is_not_overwritten(harness):
    theirs = harness.folder / "pyproject.toml"
    theirs.write_text("[project]\nname = 'mine'\nversion = '1'\n")
    assert "--force" in lock(harness, "--vllm=0.8.5", "--lock-format=uv", "-o.", expect=2).words
    assert "mine" in theirs.read_text()
    for _ in range(2):
        lock(harness, "--vllm=0.8.5", "--lock-format=uv", "-o", "ours")


def test_a_wheelhouse_installs_with_no_network(harness):
    lock(harness, "--vllm=0.8.5", "--wheelhouse=house")
    damaged = next((harness.folder / "house").glob("torch-*"))
    damaged.write_bytes(b"cut short")
    lock(harness, "--vllm=0.8.5", "--wheelhouse=house")
    harness.index.close()
    shutil.rmtree(harness.folder / "cache")
    harness.fix("--lock=house/requirements.txt", "--find-links=house", "--offline", "--yes")
    assert harness.loads()


@pytest.mark.parametrize("mode", ["--dry-run", "--yes"])
def test_every_wheel_that_a_wheelhouse_lacks_is_listed(harness, mode):
    said = lock(harness, "--vllm=0.8.5", "--wheelhouse=house").words
    assert "The doctor is left out" in said
    offline = ("--lock=house/requirements.txt", "--find-links=house", "--offline")
    harness.fix(*offline, "--dry-run")
    house = harness.folder / "house"
    next(house.glob("torch-*")).unlink()
    vllm = next(house.glob("vllm-*.whl"))
    vllm.rename(house / "vllm-0.8.5-cp27-cp27m-linux_x86_64.whl")
    next(house.glob("transformers-*")).write_bytes(b"cut short")
    words = harness.fix(*offline, mode, expect=2).words
    assert "torch==2.6.0: not there" in words
    assert "vllm==0.8.5: vllm-0.8.5-cp27-cp27m-linux_x86_64.whl is not for Python" in words
    assert ("does not have the lock's hash" in words) == (mode == "--dry-run")
    assert not harness.venv.exists()


def test_a_nightly_installs_the_same_files_after_the_index_has_moved_on(harness):
    index, first = harness.index, nightly(harness, 1)
    index.publish("nightly", FIRST, {"cu129": nightly(harness, 1, "cu129"), "cu130": first})
    lock(harness, "--target=cu130-nightly", "-o", "lock.txt")
    text = (harness.folder / "lock.txt").read_text()
    assert f"commit {FIRST}" in text
    assert "need driver 595 (CUDA 13.2)" in text

    index.publish("nightly", SECOND, {"cu132": nightly(harness, 2, "cu132")})
    assert f"commit {SECOND}" in lock(harness, "--target=cu130-nightly").stdout
    shutil.rmtree(harness.folder / "cache")
    harness.fix("--lock=lock.txt", "--yes", rig="driver-not-loaded")
    assert harness.versions()["vllm"] == "0.99.0.dev1+gabc1.cu130"

    index.files[f"/vllm/{FIRST}/{first.name}"] = nightly(harness, 2, "cu132").read_bytes()
    shutil.rmtree(harness.folder / "cache")
    harness.fix("--lock=lock.txt", "--dest=again", "--yes", rig="driver-not-loaded", expect=2)


def test_a_nightly_is_judged_by_its_wheel(harness):
    harness.index.publish("nightly", FIRST, {}, default=nightly(harness, 1, ""))
    words = harness.fix("--target=cu130-nightly", "--yes", rig="8xh100", expect=2).words
    assert "only as PTX for CUDA 13.2" in words
    listing = harness.doctor("targets", "--nightly", "--format=json", rig="8xh100").stdout
    row = json.loads(listing)["targets"][-1]
    assert (row["least_driver"], row["suits"]) == (595, False)


def test_a_nightlys_wheelhouse_needs_no_index(harness):
    harness.index.publish("nightly", FIRST, {"cu130": nightly(harness, 1)})
    lock(harness, "--target=cu130-nightly", "--wheelhouse=house", "-o", "lock.txt")
    harness.index.close()
    shutil.rmtree(harness.folder / "cache")
    offline = ("--find-links=house", "--offline", "--yes")
    harness.fix("--lock=lock.txt", *offline, rig="driver-not-loaded")
    assert harness.loads()


@pytest.mark.parametrize("metadata", [None, b"<html>", b'[{"package_name": "vllm"}]'])
def test_an_index_with_no_usable_nightly(harness, metadata):
    harness.index.publish(
        "nightly", FIRST, {}, default=harness.wheels.vllm("0.99.dev1+ga", "2.7.0")
    )
    if metadata:
        harness.index.files["/vllm/nightly/vllm/metadata.json"] = metadata
    words = lock(harness, "--target=cu130-nightly", expect=2).words
    assert ("not a list of wheels" if metadata else "has no CUDA 13 nightly") in words


def test_pips_index_and_its_password_are_used_and_never_shown(harness):
    harness.index.login = "me:s3cret"
    settings = harness.folder / ".config/pip/pip.conf"
    settings.parent.mkdir(parents=True)
    settings.write_text(
        f"[global]\nindex_url = {harness.index.url.replace('//', '//me:s3cret@')}\n"
    )
    harness.env["PIP_CONFIG_FILE"] = ""
    del harness.env["UV_DEFAULT_INDEX"]
    everything = ("--lock-format=uv", "-o", "out", "--wheelhouse=out")
    said = (
        lock(harness, "--vllm=0.8.5", *everything).words + harness.fix("--vllm=0.8.5", "-y").words
    )
    written = [*harness.folder.glob("out/*"), *harness.store.iterdir(), *harness.venv.glob("*.txt")]
    assert "s3cret" not in said
    assert not [path for path in written if b"s3cret" in path.read_bytes()]


@pytest.mark.parametrize("place", ["option", "address"])
def test_a_password_in_a_given_lock_is_not_written(harness, place):
    text = lock(harness, "--vllm=0.8.5").stdout
    harness.index.login = "me:s3cret"
    if place == "option":
        text += f"--index-url {harness.index.url}\n"
    else:
        name = harness.wheels.pure("transformers", "4.51.3").name
        text = text.replace(
            "transformers==4.51.3", f"transformers @ {harness.index.root}/files/{name}"
        )
    (harness.folder / "given.txt").write_text(text.replace("http://", "http://me:s3cret@"))
    result = lock(harness, "--lock=given.txt")
    assert harness.index.root in result.stdout
    assert "Passwords are left out" in result.stderr
    assert "s3cret" not in result.words


def test_arm_gets_a_refusal_or_a_lock_of_its_own(harness):
    snapshot = json.loads(harness.doctor("snapshot", "--python", sys.executable).stdout)
    snapshot["host"]["value"]["machine"] = "aarch64"
    (harness.folder / "arm.json").write_text(json.dumps(snapshot))
    words = lock(harness, "--from=arm.json", "--target=cu130", expect=2).words
    assert "is for x86_64, and this is aarch64" in words
    assert "vllm-doctor lock --from arm.json" in words
    arm = "cp38-abi3-manylinux_2_28_aarch64"
    harness.index.add(harness.wheels.pure("vllm", "0.11.2", tag=arm))
    assert "# machine: aarch64" in lock(harness, "--from=arm.json", "--vllm=0.11.2").stdout


def test_a_projects_own_settings_for_uv_do_no_harm(harness):
    (harness.folder / "uv.toml").write_text('[pip]\noutput-file = "mine.txt"\nuniversal = true\n')
    (harness.folder / "mine.txt").write_text("mine")
    assert "vllm==0.8.5 " in lock(harness, "--vllm=0.8.5", env={"UV_QUIET": "1"}).stdout
    assert (harness.folder / "mine.txt").read_text() == "mine"


def test_pips_extra_folder_stays_out_of_a_project_that_does_not_need_it(harness):
    wheel(harness.folder / "extra", "transformers", "4.51.3")
    env = {"PIP_INDEX_URL": harness.env.pop("UV_DEFAULT_INDEX"), "PIP_FIND_LINKS": "extra"}
    text = lock(harness, "--vllm=0.8.5", "--lock-format=pylock", env=env).stdout
    assert f"{harness.index.root}/files/transformers-4.51.3" in text
