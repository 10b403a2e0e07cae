"""Launches for a release that is not installed: by `--vllm`, and by an image's tag."""

import pytest

from doctor.analysis.published import with_published_release
from doctor.app.releases import Wanted, with_release
from doctor.snapshot.machine import Driver
from tests.support.snapshots import found, host, interpreter, machine

DOCKER = ("docker", "run", "--gpus", "all", "--ipc", "host", "-v", "./it:/it")
IMAGE = "vllm/vllm-openai"
SWITCH = "VLLM_ENABLE_CUDA_COMPATIBILITY=1"


@pytest.fixture
def image(preflight):
    def run(tag, rig, *flags, env=(), name=IMAGE, **how):
        variables = [word for variable in env for word in ("-e", variable)]
        flags = flags or ("--model", "/it", "--dtype", "half")
        options = ["--ignore=flag-deprecated", *how.pop("options", ())]
        return preflight(*DOCKER, *variables, name + tag, *flags, rig=rig, options=options, **how)

    return run


@pytest.mark.parametrize(
    ("rig", "tag", "cause", "instead"),
    [
        ("v100", "v0.35.0", "gpu-arch-unsupported", "0.19.1"),
        ("rtx5090", "v0.8.5", "gpu-arch-unsupported", "0.34.0"),
        ("rtx5090", "v0.35.0-x86_64", "ptx-too-new", "0.34.0"),
        ("2xa10", "v0.35.0", "driver-too-old", "0.34.0"),
    ],
)
def test_an_image_that_cannot_run_is_refused_with_a_tag_that_passes(
    image, rig, tag, cause, instead
):
    checked = image(f":{tag}", rig)
    assert checked.graded[0] == f"error {cause}"
    assert f"{IMAGE}:v{instead}" in checked.first["remedy"]["summary"]
    variables = [f"{name}=1" for name in checked.json["release"].get("variables", ())]
    assert image(f":v{instead}", rig, env=variables).findings == []


def test_where_no_tag_is_sure_to_start_it_says_so(image):
    checked = image(":v0.35.0", "3090-r530", env=[SWITCH])
    assert checked.graded == ["error driver-too-old"]
    assert "GeForce" in checked.words
    assert checked.first["remedy"]["summary"].startswith("No official tag is sure to start")
    assert checked.json["release"]["newest_that_works"] is None
    assert "No official tag runs" in image(":v0.35.0", "3090-r470").first["remedy"]["summary"]


def test_a_driver_of_the_images_major_version_only_needs_its_check_lifted(image):
    checked = image(":v0.8.5", "3090-r530")
    assert checked.graded == ["warning driver-too-old"]
    assert checked.first["remedy"]["run_flags"] == ["-e", "NVIDIA_DISABLE_REQUIRE=1"]
    assert image(":v0.8.5", "3090-r530", env=["NVIDIA_DISABLE_REQUIRE=1"]).findings == []


def test_forward_compatibility_on_a_data_centre_card(image):
    checked = image(":v0.35.0", "a100-r535")
    assert checked.graded == ["warning driver-too-old"]
    assert (checked.first["remedy"]["run_flags"], checked.mended) == (["-e", SWITCH], {})
    turned_on = image(":v0.35.0", "a100-r535", env=[SWITCH])
    assert turned_on.findings == []
    assert "only a start shows" in turned_on.not_checked["driver-too-old"]
    # Older images need no switch, and the switch does not help a driver that is not listed.
    assert image(":v0.11.0", "a100-r535").findings == []
    assert "535, 570, 580, 590" in image(":v0.35.0", "2xa10", env=[SWITCH]).words


@pytest.mark.parametrize(
    ("tag", "name", "options"),
    [
        (":v0.9.2", IMAGE, ()),
        (":v0.8.5-cu128", IMAGE, ()),
        (":nightly", IMAGE, ()),
        ("@sha256:0123", IMAGE, ()),
        (":v0.8.5", "acme/vllm", ["--vllm=0.8.5"]),
    ],
)
def test_a_build_that_is_not_the_wheels_is_not_judged_by_them(image, tag, name, options):
    checked = image(tag, "rtx5090", name=name, options=options)
    assert checked.status == 0
    assert "gpu-arch-unsupported" in checked.not_checked


def test_the_tag_selects_the_entrypoint(image):
    for tag in (":v0.8.5", ":v0.11.0"):
        checked = image(tag, "8xh100", "/it")
        assert checked.status == 1
        assert checked.json["launch"]["corrected_command"].endswith(f"{tag} --model /it")
    assert image(":v0.11.0", "8xh100", "--model", "/it").findings == []
    assert image(":v0.11.1", "8xh100", "/it").findings == []


@pytest.mark.parametrize("tag", ["", ":latest", ":latest@sha256:0123"])
def test_latest_is_the_newest_known_release_unless_one_is_named(image, tag):
    release = image(tag, "8xh100").json["release"]
    assert release["version"] == release["newest_that_works"]
    assert "latest" in release["chosen_because"]
    assert image(tag, "8xh100", options=["--vllm=0.9.2"]).json["subject"]["vllm"] == "0.9.2"


def test_a_tag_past_the_index_is_not_checked(image):
    checked = image(":v9.0.0", "v100", "/it", "--whatever")
    assert (checked.verdict, checked.findings) == ("incomplete", [])
    assert all(
        "newer than" in checked.not_checked[c] for c in ("flag-unknown", "gpu-arch-unsupported")
    )


def test_a_variable_is_set_in_the_container_and_not_in_the_shell(image):
    checked = image(":v0.8.5", "8xh100", env=["VLLM_USE_V1=true"])
    assert checked.graded == ["error env-invalid"]
    assert (checked.first["remedy"]["run_flags"], checked.mended) == (["-e", "VLLM_USE_V1=1"], {})


def test_what_breaks_on_an_upgrade(preflight):
    launch = ("VLLM_USE_V1=0", "vllm", "serve", "./it", "--swap-space=4", "--dtype", "bf16")
    checked = preflight(*launch, options=["--vllm", "0.34.0"], rig="8xh100")
    assert checked.graded == ["error flag-unknown", "error flag-invalid", "warning env-invalid"]
    assert checked.json["launch"]["corrected_command"].endswith("./it --dtype bfloat16")
    assert checked.json["release"]["newest_that_works"] is None
    mended = preflight(*launch[:-1], "half", options=["--vllm", "0.34.0"], rig="8xh100")
    assert mended.json["release"]["newest_that_works"] == "0.17.1"


def test_a_model_that_came_later(preflight):
    checked = preflight("vllm", "serve", "./it", options=["--vllm=0.6.3"])
    assert checked.graded == ["error model-too-new"]
    assert "0.8.4" in checked.words


def test_the_fault_of_the_installed_release_is_not_the_others(preflight, stack):
    stack.install_torch("2.7.0", symbols=())
    assert preflight("vllm", "serve", "./it").status == 1
    checked = preflight("vllm", "serve", "./it", options=["--vllm=0.9.2"])
    assert checked.findings == []
    assert checked.not_checked["torch-abi-mismatch"] == "vLLM 0.9.2 is not installed"


def test_exec_does_not_start_another_release_than_was_checked(preflight):
    result = preflight("vllm", "serve", "./it", options=["--vllm=0.9.2", "--exec"])
    assert (result.returncode, result.stdout) == (2, "")


@pytest.mark.parametrize(
    ("release", "facts", "expected"),
    [
        ("0.34.0", {"interpreter": interpreter(version="3.10.4")}, ["error python-unsupported"]),
        ("0.8.3", {"interpreter": interpreter(version="3.13.1")}, ["warning python-unsupported"]),
        ("0.34.0", {"host": host(glibc="2.17")}, ["error glibc-too-old"]),
        ("0.34.0", {}, []),
    ],
)
def test_python_and_glibc(release, facts, expected):
    snapshot = machine(driver=Driver("580.95.05", (13, 0)), **facts)
    assert found(with_published_release(with_release(snapshot, Wanted(release, "")))) == expected
