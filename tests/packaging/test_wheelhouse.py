"""A wheelhouse of a tiny vLLM and the real doctor, installed where there is no network."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from doctor.repair.locks.requirements import parse_requirements
from tests.support.running import DOCTOR, Checked, run

NO_NETWORK = ("unshare", "--map-root-user", "--net")


@pytest.fixture(scope="module")
def filled(tmp_path_factory, published):
    folder = tmp_path_factory.mktemp("filled")
    (tiny := folder / "tiny").mkdir()
    for wheel in (*published["2025-04-01"], *published["2025-04-28"]):
        shutil.copy(wheel, tiny)
    pins = folder / "pins.txt"
    offline = [DOCTOR.with_name("uv"), "pip", "compile", "-", "--no-index", "--find-links", tiny]
    flags = ["--generate-hashes", "--no-config", "-o", pins]
    subprocess.run([*offline, *flags], input=b"vllm==0.8.5", check=True)
    # These exact files, and not the index's wheels of the same names.
    lines = []
    for pin in parse_requirements(pins.read_text(), folder).pins:
        (wheel,) = tiny.glob(f"{pin.name.replace('-', '_')}-{pin.version}-*")
        lines.append(f"{pin.name} @ {wheel.as_uri()} --hash={pin.hashes[0]}\n")
    pins.write_text("".join(lines))
    (house := folder / "house").mkdir()
    (house / "install.sh").write_text("# The user's own\n")
    python = "--python-version={}.{}".format(*sys.version_info)
    subprocess.run([DOCTOR, "lock", "--lock", pins, python, "--wheelhouse", house], check=True)
    shutil.rmtree(tiny)
    return house


@pytest.fixture
def site(filled, tmp_path):
    """Runs the script from a copy of the folder, on a machine that has only Python."""
    house = shutil.copytree(filled, tmp_path / "the wheels, copied")
    (tools := tmp_path / "tools").mkdir()
    (tools / "python3").symlink_to(Path(sys._base_executable).resolve())
    env = {"HOME": tmp_path / "home", "PATH": f"{tools}:/usr/bin:/bin"}

    def install(*arguments):
        command = [*NO_NETWORK, "sh", house / "install-vllm.sh", *arguments]
        result = run(command, env=env, cwd=tmp_path, stdin="")
        result.words = " ".join((result.stdout + result.stderr).split())
        return result

    return house, install


def test_one_command_builds_and_verifies_the_venv(site, tmp_path):
    house, install = site
    result = install()
    assert (result.returncode, "Verified" in result.words) == (0, True), result.words
    assert (house / "install.sh").read_text() == "# The user's own\n"
    shutil.rmtree(house)
    command = [tmp_path / "home/.local/bin/vllm-doctor", "--format=json"]
    assert Checked(run(command, cwd=tmp_path)).json["subject"]["vllm"] == "0.8.5"


def test_a_dry_run_lists_what_was_not_copied(site, tmp_path):
    house, install = site
    next(house.glob("torch-*")).unlink()
    result = install("--dry-run")
    assert (result.returncode, "torch==2.6.0: not there" in result.words) == (2, True)
    assert not os.path.lexists(tmp_path / ".venv")


@pytest.mark.parametrize("name", ["uv-*", "msgspec-*"])
def test_a_damaged_wheel_of_the_doctors_is_named_as_the_cause(site, name):
    house, install = site
    next(house.glob(f"vllm-doctor/{name}")).write_bytes(b"cut short")
    result = install()
    assert (result.returncode, "missing or damaged" in result.words) == (2, True)


def test_wheels_for_another_python_are_refused(site):
    house, install = site
    lock = house / "vllm-doctor/requirements.txt"
    lock.write_text(lock.read_text().replace("# python: 3.", "# python: 3.9"))
    result = install()
    assert (result.returncode, "--python-version" in result.words) == (2, True)
