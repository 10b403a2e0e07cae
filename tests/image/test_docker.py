"""`vllm-doctor docker`, short of building. `tests/containers` lints and builds what it writes."""

import json
import re
import shutil
import ssl
import sys

import pytest
from msgspec import toml
from packaging.requirements import Requirement

from doctor.data.targets import TARGETS
from doctor.repair.locks.requirements import parse_requirements
from tests.support.build_contexts import (
    PYTHON,
    THIS_PYTHON,
    BuildContext,
    authority,
    publish_nightly,
)
from tests.support.repair_harness import fingerprint
from tests.support.running import ROOT

REMAKE = "run scripts/make_dockerfiles.py"
RELEASE = ("--vllm=0.8.5", PYTHON)


def pins(text):
    return parse_requirements(text, ROOT).versions


@pytest.mark.parametrize("target", TARGETS)
def test_the_committed_dockerfile_is_the_generated_one(harness, target):
    harness.index.close()
    context = BuildContext(harness, f"--target={target}", rig="driver-not-loaded")
    assert context.dockerfile == (ROOT / f"docker/{target}/Dockerfile").read_text(), REMAKE
    lock = f"lockfiles/{target}.txt"
    assert context.text(lock) == (ROOT / lock).read_text()
    text = context.dockerfile.replace("\\\n", "")
    for line in re.findall(r"^COPY (?!--from)(.*)", text, re.M):
        for source in [word for word in line.split()[:-1] if not word.startswith("--")]:
            assert (context.folder / source).exists()
            assert (ROOT / source).exists()


def test_one_dockerfile_serves_every_nightly(harness):
    committed = (ROOT / "docker/cu130-nightly/Dockerfile").read_text().replace("3.11", THIS_PYTHON)
    for number in (1, 2):
        publish_nightly(harness, number)
        context = BuildContext(harness, "--target=cu130-nightly", PYTHON, "--force")
        assert context.dockerfile == committed, REMAKE
        assert f"/{str(number) * 40}/vllm-" in context.text("lockfiles/cu130-nightly.txt")
        version = f"0.99.0.dev{number}+gabc{number}.cu130"
        assert context.service["build"]["args"]["STACK_VLLM"] == version
        assert f"--build-arg=STACK_VLLM={version}" in context.words


@pytest.mark.parametrize(
    "stack",
    [["--target=cu128"], ["--target=cu130-nightly", PYTHON], [*RELEASE, "--with=cowsay"]],
)
def test_generating_twice_gives_the_same_bytes(harness, stack):
    publish_nightly(harness, 1)
    first = BuildContext(harness, *stack, rig="3x3090-1x3090ti", env={"PYTHONHASHSEED": "1"})
    shutil.rmtree(harness.folder / "cache", ignore_errors=True)
    second = BuildContext(
        harness, *stack, output="b/c", rig="3x3090-1x3090ti", env={"HF_TOKEN": "x"}
    )
    assert fingerprint(first.folder) == fingerprint(second.folder)


@pytest.mark.parametrize(("rig", "target"), [("rtx5090-r570", "cu128"), ("rtx5090", "cu130")])
def test_auto_is_for_this_machine_or_for_a_snapshot(harness, rig, target):
    committed = (ROOT / f"docker/{target}/Dockerfile").read_text()
    assert BuildContext(harness, rig=rig).dockerfile == committed
    harness.doctor("snapshot", "-o", "there.json", rig=rig)
    there = BuildContext(harness, "--target=auto", "--from=there.json", output="there", rig=None)
    assert there.dockerfile == committed


def test_a_snapshot_of_another_processor_gets_that_platform(harness):
    saved = harness.doctor("snapshot").stdout
    (harness.folder / "arm.json").write_text(saved.replace('"x86_64"', '"aarch64"'))
    harness.index.add(harness.wheels.pure("vllm", "0.8.4"))
    arm = BuildContext(harness, "--vllm=0.8.4", "--from=arm.json")
    assert arm.service["platform"] == "linux/arm64"
    assert "--platform=linux/arm64" in arm.words
    here = BuildContext(harness, "--vllm=0.8.4", output="here")
    assert (here.service["platform"], "--platform" in here.words) == ("linux/amd64", False)


def test_auto_needs_a_gpu_and_a_named_target_only_warns(harness):
    refused = BuildContext(harness, rig="driver-not-loaded", expect=2)
    assert "vllm-doctor docker --target cu130" in refused.words
    assert not refused.folder.exists()
    assert "cannot run on this machine" in BuildContext(harness, "--target=cu130", rig="v100").words


def test_a_launch_has_gpus_shared_memory_caches_and_only_loopback(harness):
    context = BuildContext(harness, "--target=cu121", env={"HF_TOKEN": "hf_s3cret"})
    service, line = context.service, context.run_line
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["count"] == "all"
    assert (service["ipc"], service["ports"]) == ("host", ["127.0.0.1:8000:8000"])
    assert service["environment"] == {"HF_TOKEN": None, "VLLM_API_KEY": None}
    assert {"--gpus=all", "--ipc=host", "--publish=127.0.0.1:8000:8000"} <= set(line)
    assert {"--env=HF_TOKEN", *(f"--volume={v}" for v in service["volumes"])} <= set(line)
    assert line[line.index(service["image"]) + 1 :] == service["command"]
    assert not context.holds("hf_s3cret")


@pytest.mark.parametrize(
    ("asked", "port", "warns"),
    [
        ("9000", "127.0.0.1:9000:8000", False),
        ("[::1]:80", "[::1]:80:8000", False),
        ("0.0.0.0:8000", "0.0.0.0:8000:8000", True),
    ],
)
def test_the_port_is_published_as_asked(harness, asked, port, warns):
    context = BuildContext(harness, "--target=cu121", f"--publish={asked}")
    assert context.service["ports"] == [port]
    assert ("Other machines" in context.words) == warns


def test_the_findings_are_those_that_a_container_would_have(harness):
    # The shell's own variable does not reach the container.
    env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    context = BuildContext(harness, "--target=cu121", rig="3x3090-1x3090ti", env=env)
    assert context.service["environment"]["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    assert context.service["command"][-1] == context.run_line[-1] == "--disable-custom-all-reduce"
    assert "--env=CUDA_DEVICE_ORDER=PCI_BUS_ID" in context.run_line
    busy = BuildContext(harness, "--target=cu121", output="busy", rig="h100-busy")
    assert (
        busy.service == BuildContext(harness, "--target=cu121", output="idle", rig="8xh100").service
    )


def test_hidden_gpus_and_display_cards_are_not_passed(harness, rig):
    hidden = BuildContext(
        harness, "--target=cu121", rig="4xa10", env={"CUDA_VISIBLE_DEVICES": "3,1"}
    )
    (device,) = hidden.service["deploy"]["resources"]["reservations"]["devices"]
    assert device == {"driver": "nvidia", "device_ids": ["1", "3"], "capabilities": ["gpu"]}
    assert '--gpus="device=1,3"' in hidden.run_line
    machine = rig("gpu 1x sm 8.6 total 23028 used 1 A10", gpus="1x sm 3.5 total 2048 used 1 GT 710")
    behind = BuildContext(harness, "--target=cu121", "--engine=podman", output="b", rig=machine)
    assert [word for word in behind.run_line if "gpu" in word] == ["--device=nvidia.com/gpu=1"]


def test_no_file_is_overwritten_without_force(harness):
    context = BuildContext(harness, "--target=cu121")
    assert "up to date" in BuildContext(harness, "--target=cu121").words
    (context.folder / "compose.yaml").write_text("mine")
    (context.folder / "Dockerfile").unlink()
    (context.folder / "notes").write_text("mine")
    (harness.folder / "precious").write_text("mine")
    (context.folder / ".dockerignore").unlink()
    (context.folder / ".dockerignore").symlink_to("../precious")
    before = fingerprint(context.folder)
    assert "compose.yaml" in BuildContext(harness, "--target=cu121", expect=2).words
    assert fingerprint(context.folder) == before
    assert BuildContext(harness, "--target=cu121", "--force").service["ipc"] == "host"
    assert context.text("notes") == context.text("../precious") == "mine"


@pytest.mark.parametrize("obstacle", ["out", "out/lockfiles", "out/compose.yaml/mine"])
def test_nothing_is_written_unless_all_can_be(harness, obstacle):
    (harness.folder / obstacle).parent.mkdir(parents=True, exist_ok=True)
    (harness.folder / obstacle).write_text("mine")
    assert "folder" in BuildContext(harness, "--target=cu121", "--force", expect=2).words
    assert not (harness.folder / "out/Dockerfile").exists()


@pytest.mark.parametrize(
    "argument",
    [
        "--base-image=debian:12\nRUN id",
        "--base-image=debian:$TAG",
        '--base-image=debian:"12"',
        "--base-image=debian@sha256:abc",
        "--tag=Upper:1",
        "--tag=-x",
        "--with=cowsay\n--index-url http://127.0.0.1:1",
        "--with=$(id)",
        "--with=cowsay; id",
        "--with=-e .",
        "--model=a\nb",
        "--model=--api-key=x",
        "--model=https://me:s3cret@example.com/model",
        f"--model={'a' * 2000}",
        "--publish=0",
        "--publish=1.2.3:80",
        "--publish=80:80",
        "--output=",
        "--ca-cert=/dev/zero",
        "--python-version=3.9",
    ],
)
def test_a_value_that_cannot_stay_text_is_refused(harness, argument):
    context = BuildContext(harness, "--target=cu121", argument, expect=2)
    assert not context.folder.exists()
    assert "s3cret" not in context.words


def test_an_odd_model_stays_one_word(harness):
    model = """/models/it's "$HOME" `id` \\ #: é😀"""
    context = BuildContext(harness, "--target=cu121", f"--model={model}")
    assert context.run_line[-1] == model
    assert context.service["command"][-1] == model.replace("$", "$$")


def test_a_base_is_taken_by_digest_and_a_moving_one_is_warned_of(harness):
    base = f"registry.example.com:5000/team/ubuntu@sha256:{'a' * 64}"
    pinned = BuildContext(harness, "--target=cu121", f"--base-image={base}")
    assert f"ARG BASE_IMAGE={base}\n" in pinned.dockerfile
    assert "changes over time" not in pinned.words
    moving = BuildContext(
        harness, "--target=cu121", "--base-image=localhost:5000/ubuntu", "--force"
    )
    assert "changes over time" in moving.words


def test_the_bases_glibc_is_what_counts(harness):
    text = (ROOT / "lockfiles/cu121.txt").read_text()
    (harness.folder / "lock.txt").write_text(re.sub(r"glibc: .*", "glibc: 2.39", text))
    assert "name a newer --base-image" in BuildContext(harness, "--lock=lock.txt", expect=2).words
    assert (
        "cannot run"
        not in BuildContext(harness, "--lock=lock.txt", "--base-image=ubuntu:24.04").words
    )


def test_added_packages_are_locked_apart_and_leave_the_layers_before_them(harness):
    plain = BuildContext(harness, *RELEASE, output="plain")
    harness.index.add(
        harness.wheels.pure("tool", "1", requires=["torch", "transformers", "cowsay<2"])
    )
    more = BuildContext(harness, *RELEASE, "--with=tool")
    assert pins(more.text("lockfiles/extras.txt")) == {"cowsay": "1.0", "tool": "1"}
    assert more.text("lockfiles/vllm-0.8.5.txt") == plain.text("lockfiles/vllm-0.8.5.txt")
    assert more.dockerfile.startswith(plain.dockerfile.partition("COPY --from=doctor")[0])
    assert "extras" not in BuildContext(harness, *RELEASE, "--with=torch", output="same").dockerfile


def test_an_added_package_cannot_swap_torch(harness):
    harness.index.add(harness.wheels.pure("greedy", "1", requires=["torch>=2.7"]))
    context = BuildContext(harness, *RELEASE, "--with=greedy", expect=2)
    assert "greedy" in context.words
    assert not context.folder.exists()


def test_flashinfer_gets_the_compiler_of_its_runtime(harness):
    pure = harness.wheels.pure
    harness.index.add(pure("flashinfer-python", "0.5"), pure("nvidia-cuda-runtime", "13.0.96"))
    for name in ("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-cccl"):
        needs = ["nvidia-nvvm"] if name.endswith("nvcc") else []
        harness.index.add(*(pure(name, v, requires=needs) for v in ("13.0.88", "13.5.1")))
    assert "AS nvcc" not in BuildContext(harness, *RELEASE, output="none").dockerfile
    twelve = BuildContext(harness, *RELEASE, "--with=flashinfer-python")
    assert "nvcc-12.4.txt" in twelve.dockerfile

    wanted = ["flashinfer-python", "nvidia-cuda-runtime"]
    harness.index.add(harness.wheels.vllm("0.8.4", "2.6.0", requires=wanted), date="2025-04-15")
    thirteen = BuildContext(harness, "--vllm=0.8.4", PYTHON, output="13")
    locked = pins(thirteen.text("lockfiles/vllm-0.8.4.txt"))
    assert {locked[f"nvidia-{n}"] for n in ("cuda-nvcc", "nvvm", "cuda-cccl")} == {"13.0.88"}
    assert "AS nvcc" not in thirteen.dockerfile


def test_local_wheels_come_along(harness):
    harness.doctor("lock", *RELEASE, "--wheelhouse=house")
    mine = harness.wheels.pure("mine", "1")
    flags = (
        "--lock=house/requirements.txt",
        "--find-links=house",
        f"--with=mine @ {mine.as_uri()}",
    )
    context = BuildContext(harness, *flags)
    copied = {path.name: path.read_bytes() for path in context.folder.glob("wheels/*/*")}
    wheels = [mine, *harness.folder.glob("house/*.whl")]
    assert copied == {path.name: path.read_bytes() for path in wheels}
    assert "\nmine==1 " in context.text("lockfiles/extras.txt")
    assert "!wheels\n" in context.text(".dockerignore")


def test_no_login_is_written_or_shown(harness):
    text = harness.doctor("lock", *RELEASE).stdout
    harness.index.login = "me:s3cret"
    address = harness.index.url.replace("//", "//me:s3cret@")
    harness.env["UV_DEFAULT_INDEX"] = address
    wheel = f"cowsay @ {harness.index.root}/files/cowsay-1.0-py3-none-any.whl?token=s3cret"
    lines = f"--extra-index-url {address}\n{wheel} --hash=sha256:{'0' * 64}\n"
    (harness.folder / "lock.txt").write_text(text + lines)
    context = BuildContext(harness, "--lock=lock.txt")
    assert f"--build-arg=UV_DEFAULT_INDEX={harness.index.url} " in context.words
    assert "id=netrc" in context.words
    assert not context.holds("s3cret")


def test_certificates_are_read_as_people_save_them_and_a_key_is_left_behind(harness):
    certificate, key = authority(harness.folder)
    pem = certificate.read_text()
    forms = [
        f"subject=CN = Example CA\n{key.read_text()}{pem}".encode(),
        pem.replace("\n", "\r\n").encode("utf-16"),
        pem.replace("\n", "\n    ").encode("utf-8-sig"),
        ssl.PEM_cert_to_DER_cert(pem),
    ]
    for form in forms:
        (harness.folder / "ca").write_bytes(form)
        assert BuildContext(harness, "--target=cu121", "--ca-cert=ca").text("company-ca.crt") == pem
    for text, reason in ((pem[:400], "cut short"), (key.read_text(), "holds no certificate")):
        (harness.folder / "ca").write_text(text)
        assert reason in BuildContext(harness, "--target=cu121", "--ca-cert=ca", expect=2).words


def test_the_copied_doctor_runs_by_itself(harness):
    context = BuildContext(harness, "--target=cu121")
    env = {"PYTHONPATH": context.folder}
    where = "from doctor.repair.stacks import shipped; print(shipped.__file__)"
    python = harness.run(sys.executable, "-c", where, env=env)
    assert python.stdout.startswith(str(context.folder))
    again = ("-m", "doctor", "docker", "--target=cu121", "-o", "again")
    assert harness.run(sys.executable, *again, env=env).returncode == 0
    assert fingerprint(harness.folder / "again") == fingerprint(context.folder)


def test_the_images_pins_meet_the_doctors_requirements():
    inside = ROOT / "doctor/image/inside"
    pinned = pins((inside / "doctor.txt").read_text())
    for line in toml.decode((ROOT / "pyproject.toml").read_bytes())["project"]["dependencies"]:
        assert pinned[Requirement(line).name] in Requirement(line).specifier
    assert pins((inside / "uv.txt").read_text()) == {"uv": pinned["uv"]}


def engine(harness, name, script):
    path = harness.folder / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!{sys.executable}\nimport json, os, sys\n{script}\n")
    path.chmod(0o755)


def test_build_passes_over_an_engine_that_does_not_work(harness):
    how = {"env": {"PATH": harness.folder / "bin"}, "rig": None}
    engine(harness, "docker", "sys.exit(1)")
    refused = BuildContext(harness, "--target=cu121", "--build", expect=2, **how)
    assert "docker: its daemon cannot be reached" in refused.words
    assert not refused.folder.exists()

    harness.env["UV_DEFAULT_INDEX"] = "https://me:s3cret@index.example.com/simple"
    record = (
        "json.dump([sys.argv, os.getenv('VLLM_DOCTOR_NETRC')], open('call', 'w')); print('log')"
    )
    engine(harness, "buildah", record)
    built = BuildContext(harness, "--target=cu121", "--build", **how)
    words, netrc = json.loads((harness.folder / "call").read_text())
    assert {"--format=docker", "--tag=vllm-base:0.8.5.post1-cu121"} <= set(words)
    assert "s3cret" not in " ".join(words)
    assert netrc == "machine index.example.com login me password s3cret\n"
    assert built.result.stdout.startswith("Built ")
    assert built.run_line[0] == "podman"

    engine(harness, "buildah", "sys.exit('build' in sys.argv)")
    failed = BuildContext(harness, "--target=cu121", "--build", expect=2, **how)
    assert "buildah could not build" in failed.words


def test_the_image_gets_every_data_file_of_the_doctor(harness):
    copied = {path.name for path in BuildContext(harness, "--vllm=0.8.5", PYTHON).folder.rglob("*")}
    data = (path for path in (ROOT / "doctor/data").rglob("*.*") if path.suffix != ".pyc")
    assert {path.name for path in data} <= copied
