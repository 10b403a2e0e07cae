"""`--image` and `--container` on real podman. `scripts/try-images.sh` sets that up."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from doctor.image.stack import BASE_IMAGE
from tests.support.containers import podman
from tests.support.fake_venv import NEW_ABI_SYMBOL, TORCH_SYMBOL, FakeVenv
from tests.support.native import library
from tests.support.running import check, doctor

pytestmark = pytest.mark.skipif(
    os.environ.get("VLLM_DOCTOR_IMAGE") != "small", reason="run by scripts/try-images.sh"
)
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("LD_", "PYTHON"))}


def buildah(*arguments):
    return subprocess.check_output(["buildah", *map(str, arguments)], text=True).strip()


@pytest.fixture(scope="module", autouse=True)
def _images(tmp_path_factory, _compile_cache):
    """Plain Debian with Python and a venv that nothing activates, and one with no shell."""
    stack = FakeVenv(tmp_path_factory.mktemp("image"))
    stack.install_torch()
    stack.install_vllm(needs=[library(stack.folder / "libcuda.so.1")])
    stack.package("transformers", "4.51.3")
    container = buildah("from", "--pull-never", BASE_IMAGE)
    install = "apt-get update -qq && apt-get install -qq --no-install-recommends python3 >/dev/null"
    buildah("run", container, "sh", "-ec", f"{install}; python3 -m venv --without-pip /srv/venv")
    site = "/srv/venv/lib/python{}.{}/site-packages".format(*sys.version_info)
    if buildah("run", container, "sh", "-c", "echo /srv/venv/lib/*/site-packages") != site:
        pytest.skip("the tiny stack is built for another Python than Debian's")
    buildah("config", "--entrypoint", '["/bin/false"]', container)
    for name in ("healthy", "wrong-torch"):
        buildah("run", container, "rm", "-r", site)
        buildah("copy", container, stack.site, site)
        buildah("commit", "--quiet", container, name)
        stack.install_torch("2.7.0", symbols=(NEW_ABI_SYMBOL, TORCH_SYMBOL))
    os.unlink(f"{buildah('mount', container)}/usr/bin/sh")
    buildah("commit", "--quiet", "--rm", container, "no-shell")


@contextmanager
def running(*flags):
    flags = ("--detach", "--network=none", "--entrypoint=sleep", *flags)
    name = podman("run", *flags, "wrong-torch", "999").stdout.strip()
    try:
        yield name
    finally:
        podman("rm", "--force", "--time=0", name)


@pytest.fixture(autouse=True)
def env(tmp_path):
    """Only podman: a docker here would have other images."""
    for name in ("podman", "runc", "conmon"):
        (tmp_path / name).symlink_to(shutil.which(name))
    others = [
        folder for folder in ("/usr/bin", "/usr/sbin") if not shutil.which("docker", path=folder)
    ]
    return {**ENV, "PATH": ":".join([str(tmp_path), *others])}


def refusal(env, *arguments):
    result = doctor("check", *arguments, env=env)
    assert (result.returncode, result.stdout) == (2, "")
    return result.stderr.splitlines()[-1]


def test_an_image_is_judged_for_this_hosts_gpus(env):
    before = podman("ps", "--all", "--quiet").stdout
    report = check("--image=wrong-torch", env=env, rig="2xa10")
    assert report.roots == ["torch-abi-mismatch"]
    assert "Dockerfile" in report.first["remedy"]["summary"]
    assert len(report.json["machine"]["gpus"]) == 2
    assert podman("ps", "--all", "--quiet").stdout == before


@pytest.mark.parametrize(
    ("flags", "rig", "roots"),
    [
        ((), "2xa10", []),
        ((), "driver-not-loaded", []),
        (("--gpu=8xH100", "--driver=580"), "driver-not-loaded", []),
        ((), "3090-r470", ["driver-too-old"]),
    ],
)
def test_a_healthy_image_has_only_the_faults_of_its_host(env, flags, rig, roots):
    assert check("--image=healthy", *flags, env=env, rig=rig).roots == roots


def test_a_container_is_left_as_it_was(env):
    with running("--user=4321", "--env=HOME=/nonexistent") as name:
        before = podman("diff", name).stdout.split("\n")
        assert check(f"--container={name}", env=env).roots[0] == "torch-abi-mismatch"
        assert set(podman("diff", name).stdout.split("\n")) - {*before} <= {"C /tmp"}
        assert podman("top", name, "comm").stdout.split() == ["COMMAND", "sleep"]


def test_what_cannot_be_examined_gets_one_line(env):
    with running("--read-only", "--read-only-tmpfs=false") as name:
        assert "Read-only file system" in refusal(env, f"--container={name}")
        podman("stop", "--time=0", name)
        assert "it is not running" in refusal(env, f"--container={name}")
    assert "has no such container" in refusal(env, "--container=absent")
    assert "pull it first" in refusal(env, "--image=absent")
    assert "it has no Python" in refusal(env, f"--image={BASE_IMAGE}")
    assert "it has no shell" in refusal(env, "--image=no-shell")
