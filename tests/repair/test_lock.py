"""Locks: resolving them, their formats, and where their files come from."""

import json
import shlex
import shutil
import sys

import pytest

from tests.support.clinic import nightly
from tests.support.contexts import PYTHON
from tests.support.running import ROOT
from tests.support.wheels import wheel

FIRST, SECOND = "1" * 40, "2" * 40


def lock(clinic, *arguments, **how):
    return clinic.doctor("lock", PYTHON, *arguments, **how)


def test_a_release_gets_the_dependencies_of_its_day(clinic):
    text = lock(clinic, "--vllm=0.9.2").stdout
    assert "transformers==4.53.1 " in text
    assert "://" not in text


def test_with_no_dates_the_known_bounds_hold(clinic):
    clinic.index.dates = False
    result = lock(clinic, "--vllm=0.9.2")
    assert "transformers==4.53.3 " in result.stdout
    assert "gives no dates" in result.stderr


def test_a_dependency_that_came_late_is_found(clinic):
    clinic.index.add(clinic.bench.vllm("0.8.4", "2.6.0", requires=["cowsay>=2"]), date="2025-04-15")
    text = lock(clinic, "--vllm=0.8.4").stdout
    assert "cowsay==2.0 " in text
    assert "transformers==4.57.6 " in text


def test_a_date_is_not_enough(clinic):
    pure, index = clinic.bench.pure, clinic.index
    wanted = ["nvidia-cuda-nvcc", "nvidia-cuda-runtime==13.0.96", "opencv-python-headless"]
    index.add(clinic.bench.vllm("0.8.4", "2.6.0", requires=wanted), date="2025-04-15")
    index.add(*(pure("nvidia-cuda-nvcc", version) for version in ("13.0.88", "13.5.1")))
    index.add(pure("nvidia-cuda-runtime", "13.0.96"), pure("opencv-python-headless", "4.12.0.88"))
    assert "does not fit here, so a video" in lock(clinic, "--vllm=0.8.4").stderr
    index.add(*(pure("opencv-python-headless", v) for v in ("4.13.0.92", "5.0")), date="2026-02-01")
    text = lock(clinic, "--vllm=0.8.4").stdout
    assert "nvidia-cuda-nvcc==13.0.88 " in text
    assert "opencv-python-headless==4.13.0.92 " in text


def test_every_wheel_that_an_installer_may_pick_has_its_hash(clinic):
    for glibc, date in ((17, "2025-04-20"), (28, "2026-01-01"), (40, "2025-04-20")):
        tag = f"cp38-abi3-manylinux_2_{glibc}_x86_64"
        clinic.index.add(clinic.bench.pure("transformers", "4.51.4", tag=tag), date=date)
    text = lock(clinic, "--vllm=0.8.5").stdout
    assert text.partition("transformers==4.51.4")[2].partition("vllm==")[0].count("--hash") == 3
    clinic.fix("--vllm=0.8.5", "--yes")


def test_a_release_that_does_not_exist(clinic):
    assert "no version of vllm==0.9.9" in lock(clinic, "--vllm=0.9.9", expect=2).words


def test_with_no_stack_named_it_is_what_fix_would_build(clinic):
    clinic.wrong_torch()
    text = clinic.doctor("lock", "--python", clinic.venv).stdout
    assert "torch==2.6.0 " in text
    assert "transformers==4.51.3 " in text


def test_a_refusal_offers_what_lock_itself_can_do(clinic):
    clinic.healthy()
    refusal = lock(clinic, "--python=venv", rig="rtx5090", expect=2)
    assert "--force" not in refusal.words
    command = shlex.split(refusal.words.rpartition("vllm-doctor")[2])
    assert command[:3] == ["lock", "--python", "venv"]
    assert "vllm==0.8.5 " in clinic.doctor(*command, rig="rtx5090").stdout


def test_a_targets_lock_needs_no_index_and_no_gpu(clinic):
    dead = {"UV_DEFAULT_INDEX": "http://127.0.0.1:1"}
    text = clinic.doctor("lock", "--target=cu128", env=dead, rig="driver-not-loaded").stdout
    assert text == (ROOT / "lockfiles/cu128.txt").read_text()


@pytest.mark.parametrize("dates", [True, False])
@pytest.mark.parametrize(
    ("form", "path"), [("requirements", "lock.txt"), ("pylock", "pylock.toml"), ("uv", "project")]
)
def test_each_format_installs_with_uv_and_with_fix(clinic, form, path, dates):
    clinic.index.dates = dates
    lock(clinic, "--vllm=0.8.5", "--lock-format", form, "-o", path)
    if form == "uv":
        env = {"UV_PROJECT_ENVIRONMENT": clinic.venv, "UV_DEFAULT_INDEX": ""}
        clinic.uv("sync", "--locked", "--project", path, "--python", sys.executable, env=env)
    else:
        clinic.uv("venv", "--python", sys.executable, clinic.venv)
        clinic.uv("pip", "sync", "--require-hashes", "--python", clinic.venv, path)
    assert clinic.loads()
    versions = clinic.versions()
    shutil.rmtree(clinic.venv)
    clinic.fix("--lock", path, "--yes")
    assert clinic.versions() == versions


@pytest.mark.parametrize("wanted", [["--lock-format=uv", "-o", "out"], ["--wheelhouse=out"]])
def test_no_format_takes_a_file_that_the_lock_does_not_vouch_for(clinic, wanted):
    lock(clinic, "--vllm=0.8.5", "-o", "lock.txt")
    clinic.index.add(clinic.bench.pure("transformers", "4.51.3", script="changed"))
    clinic.bench.pure("transformers", "4.51.3")
    words = lock(clinic, "--lock=lock.txt", *wanted, expect=2).words
    assert "no wheel of transformers 4.51.3 with the lock's hash" in words


def test_the_output_of_pip_freeze_is_hashed(clinic):
    clinic.healthy()
    (clinic.folder / "frozen.txt").write_text(clinic.uv("pip", "freeze", "--python=venv").stdout)
    assert lock(clinic, "--lock=frozen.txt").stdout.count("--hash=sha256:") == 6


def test_someone_elses_file_is_not_overwritten(clinic):
    theirs = clinic.folder / "pyproject.toml"
    theirs.write_text("[project]\nname = 'mine'\nversion = '1'\n")
    assert "--force" in lock(clinic, "--vllm=0.8.5", "--lock-format=uv", "-o.", expect=2).words
    assert "mine" in theirs.read_text()
    for _ in range(2):
        lock(clinic, "--vllm=0.8.5", "--lock-format=uv", "-o", "ours")


def test_a_wheelhouse_installs_with_no_network(clinic):
    lock(clinic, "--vllm=0.8.5", "--wheelhouse=house")
    damaged = next((clinic.folder / "house").glob("torch-*"))
    damaged.write_bytes(b"cut short")
    lock(clinic, "--vllm=0.8.5", "--wheelhouse=house")
    clinic.index.close()
    shutil.rmtree(clinic.folder / "cache")
    clinic.fix("--lock=house/requirements.txt", "--find-links=house", "--offline", "--yes")
    assert clinic.loads()


def test_a_nightly_installs_the_same_files_after_the_index_has_moved_on(clinic):
    index, first = clinic.index, nightly(clinic, 1)
    index.publish("nightly", FIRST, {"cu129": nightly(clinic, 1, "cu129"), "cu130": first})
    lock(clinic, "--target=cu130-nightly", "-o", "lock.txt")
    text = (clinic.folder / "lock.txt").read_text()
    assert f"commit {FIRST}" in text
    assert "need driver 595 (CUDA 13.2)" in text

    index.publish("nightly", SECOND, {"cu132": nightly(clinic, 2, "cu132")})
    assert f"commit {SECOND}" in lock(clinic, "--target=cu130-nightly").stdout
    shutil.rmtree(clinic.folder / "cache")
    clinic.fix("--lock=lock.txt", "--yes", rig="driver-not-loaded")
    assert clinic.versions()["vllm"] == "0.99.0.dev1+gabc1.cu130"

    index.files[f"/vllm/{FIRST}/{first.name}"] = nightly(clinic, 2, "cu132").read_bytes()
    shutil.rmtree(clinic.folder / "cache")
    clinic.fix("--lock=lock.txt", "--dest=again", "--yes", rig="driver-not-loaded", expect=2)


def test_a_nightly_is_judged_by_its_wheel(clinic):
    clinic.index.publish("nightly", FIRST, {}, default=nightly(clinic, 1, ""))
    words = clinic.fix("--target=cu130-nightly", "--yes", rig="8xh100", expect=2).words
    assert "only as PTX for CUDA 13.2" in words
    listing = clinic.doctor("targets", "--nightly", "--format=json", rig="8xh100").stdout
    row = json.loads(listing)["targets"][-1]
    assert (row["least_driver"], row["suits"]) == (595, False)


def test_a_nightlys_wheelhouse_needs_no_index(clinic):
    clinic.index.publish("nightly", FIRST, {"cu130": nightly(clinic, 1)})
    lock(clinic, "--target=cu130-nightly", "--wheelhouse=house", "-o", "lock.txt")
    clinic.index.close()
    shutil.rmtree(clinic.folder / "cache")
    offline = ("--find-links=house", "--offline", "--yes")
    clinic.fix("--lock=lock.txt", *offline, rig="driver-not-loaded")
    assert clinic.loads()


@pytest.mark.parametrize("metadata", [None, b"<html>", b'[{"package_name": "vllm"}]'])
def test_an_index_with_no_usable_nightly(clinic, metadata):
    clinic.index.publish("nightly", FIRST, {}, default=clinic.bench.vllm("0.99.dev1+ga", "2.7.0"))
    if metadata:
        clinic.index.files["/vllm/nightly/vllm/metadata.json"] = metadata
    words = lock(clinic, "--target=cu130-nightly", expect=2).words
    assert ("not a list of wheels" if metadata else "has no CUDA 13 nightly") in words


def test_pips_index_and_its_password_are_used_and_never_shown(clinic):
    clinic.index.login = "me:s3cret"
    settings = clinic.folder / ".config/pip/pip.conf"
    settings.parent.mkdir(parents=True)
    settings.write_text(f"[global]\nindex_url = {clinic.index.url.replace('//', '//me:s3cret@')}\n")
    clinic.env["PIP_CONFIG_FILE"] = ""
    del clinic.env["UV_DEFAULT_INDEX"]
    everything = ("--lock-format=uv", "-o", "out", "--wheelhouse=out")
    said = lock(clinic, "--vllm=0.8.5", *everything).words + clinic.fix("--vllm=0.8.5", "-y").words
    written = [*clinic.folder.glob("out/*"), *clinic.store.iterdir(), *clinic.venv.glob("*.txt")]
    assert "s3cret" not in said
    assert not [path for path in written if b"s3cret" in path.read_bytes()]


@pytest.mark.parametrize("place", ["option", "address"])
def test_a_password_in_a_given_lock_is_not_written(clinic, place):
    text = lock(clinic, "--vllm=0.8.5").stdout
    clinic.index.login = "me:s3cret"
    if place == "option":
        text += f"--index-url {clinic.index.url}\n"
    else:
        name = clinic.bench.pure("transformers", "4.51.3").name
        text = text.replace(
            "transformers==4.51.3", f"transformers @ {clinic.index.root}/files/{name}"
        )
    (clinic.folder / "given.txt").write_text(text.replace("http://", "http://me:s3cret@"))
    result = lock(clinic, "--lock=given.txt")
    assert clinic.index.root in result.stdout
    assert "Passwords are left out" in result.stderr
    assert "s3cret" not in result.words


def test_arm_gets_a_refusal_or_a_lock_of_its_own(clinic):
    snapshot = json.loads(clinic.doctor("snapshot", "--python", sys.executable).stdout)
    snapshot["host"]["value"]["machine"] = "aarch64"
    (clinic.folder / "arm.json").write_text(json.dumps(snapshot))
    words = lock(clinic, "--from=arm.json", "--target=cu130", expect=2).words
    assert "is for x86_64, and this is aarch64" in words
    assert "vllm-doctor lock --from arm.json" in words
    arm = "cp38-abi3-manylinux_2_28_aarch64"
    clinic.index.add(clinic.bench.pure("vllm", "0.11.2", tag=arm))
    assert "# machine: aarch64" in lock(clinic, "--from=arm.json", "--vllm=0.11.2").stdout


def test_a_projects_own_settings_for_uv_do_no_harm(clinic):
    (clinic.folder / "uv.toml").write_text('[pip]\noutput-file = "mine.txt"\nuniversal = true\n')
    (clinic.folder / "mine.txt").write_text("mine")
    assert "vllm==0.8.5 " in lock(clinic, "--vllm=0.8.5", env={"UV_QUIET": "1"}).stdout
    assert (clinic.folder / "mine.txt").read_text() == "mine"


def test_pips_extra_folder_stays_out_of_a_project_that_does_not_need_it(clinic):
    wheel(clinic.folder / "extra", "transformers", "4.51.3")
    env = {"PIP_INDEX_URL": clinic.env.pop("UV_DEFAULT_INDEX"), "PIP_FIND_LINKS": "extra"}
    text = lock(clinic, "--vllm=0.8.5", "--lock-format=pylock", env=env).stdout
    assert f"{clinic.index.root}/files/transformers-4.51.3" in text
