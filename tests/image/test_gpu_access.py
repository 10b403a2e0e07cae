"""How a container gets its GPUs: MIG instances, unlike cards, and the device files' group."""

import json
import os

import pytest

from doctor.collect.machine.host import read_host
from doctor.engine.diagnose import diagnose
from doctor.image.gate import for_an_image
from doctor.snapshot import store
from doctor.snapshot.fact import failed
from doctor.snapshot.machine import NvmlFault
from tests.support.build_contexts import BuildContext
from tests.support.snapshots import first, host, machine

INSTANCES = [f"MIG-def0000{n}-0000-5000-8000-000000000000" for n in range(4)]
VIDEO = 44


def context(harness, *arguments, **how):
    return BuildContext(harness, "--target=cu121", "--force", *arguments, **how)


def devices(context):
    (device,) = context.service["deploy"]["resources"]["reservations"]["devices"]
    return device.get("device_ids")


@pytest.mark.parametrize(("named", "passed"), [(None, INSTANCES[0]), (INSTANCES[2], INSTANCES[2])])
def test_a_mig_host_passes_one_instance(harness, named, passed):
    written = context(harness, rig="a100-mig", env={"CUDA_VISIBLE_DEVICES": named} if named else {})
    assert devices(written) == [passed]
    assert f'--gpus="device={passed}"' in written.run_line


def test_a_snapshot_has_no_whole_uuid_so_the_instance_is_numbered(harness, stack):
    env = {"CUDA_VISIBLE_DEVICES": INSTANCES[2]}
    harness.doctor("snapshot", "--python", stack.root, "-o", "mig.json", rig="a100-mig", env=env)
    assert (
        "--device=nvidia.com/gpu=0:2"
        in context(harness, "--from=mig.json", "--engine=podman").run_line
    )


def test_whole_gpus_are_passed_without_the_instances_that_would_hide_them(harness, rig):
    assert devices(context(harness, rig=rig("mig 2"))) == ["1"]


@pytest.mark.parametrize(
    ("gpus", "graded"),
    [("device=0", ["error visible-devices"]), ("device=0:1", []), (f"device={INSTANCES[1]}", [])],
)
def test_preflight_knows_that_the_parent_gpu_brings_no_instance(preflight, tmp_path, gpus, graded):
    line = ("docker", "run", f"--gpus={gpus}", "--ipc=host", f"--volume={tmp_path}/it:/it")
    assert (
        preflight(*line, "vllm/vllm-openai:v0.8.5", "--model=/it", rig="a100-mig").graded == graded
    )


@pytest.mark.parametrize("engine", ["docker", "podman"])
@pytest.mark.parametrize("name", ["8xh100", "4xa10", "a100-mig", "gt1030-3090"])
def test_the_run_line_passes_preflight(harness, preflight, tmp_path, name, engine):
    env = {"CUDA_VISIBLE_DEVICES": "1,2"} if name == "4xa10" else {}
    written = context(harness, f"--engine={engine}", rig=name, env=env)
    *options, image, serve, model = written.run_line
    line = [*options, f"--volume={tmp_path}/it:/it", image, serve, "/it"]
    for words in (line, [*line[:-1], model]):
        report = preflight(*words, rig=name, env={"HF_HUB_OFFLINE": "1"})
        assert [finding for finding in report.graded if finding.startswith("error")] == []


def test_a_repeated_gpu_is_passed_once(harness):
    assert devices(context(harness, rig="4xa10", env={"CUDA_VISIBLE_DEVICES": "2,2"})) == ["2"]


def test_the_variables_are_for_the_containers_own_numbers(harness, rig):
    alone = context(harness, rig="gt1030-3090", env={"CUDA_VISIBLE_DEVICES": "0"})
    assert (devices(alone), len(alone.service["environment"])) == (["1"], 2)
    cards = ("gpu 1x sm 7.5 total 2048 used 1 T400", "gpu 1x sm 8.6 total 24576 used 1 RTX 3090")
    behind = context(harness, rig=rig(*cards, gpus="1x sm 3.5 total 512 used 1 GT 710"))
    assert devices(behind) == ["1", "2"]
    assert behind.service["environment"]["CUDA_VISIBLE_DEVICES"] == "1"


@pytest.mark.parametrize(("mode", "closed"), [(0o660, True), (0o666, False), (0o600, False)])
def test_the_group_of_device_files_that_only_it_may_open(tmp_path, mode, closed):
    (tmp_path / "dev").mkdir()
    for name in ("nvidiactl", "nvidia0", "nvidia-modeset"):
        (tmp_path / "dev" / name).touch()
        (tmp_path / "dev" / name).chmod(0o660 if "modeset" in name else mode)
    groups = read_host({}, str(tmp_path)).device_groups
    assert [(group.gid, group.joined) for group in groups] == [(os.getgid(), True)] * closed


def with_group(snapshot, joined=False):
    saved = json.loads(store.dump(snapshot))
    saved["host"]["value"]["device_groups"] = [{"gid": VIDEO, "joined": joined}]
    return json.dumps(saved)


@pytest.mark.parametrize(
    ("engine", "joined", "added"),
    [("docker", True, VIDEO), ("podman", False, VIDEO), ("podman", True, "keep-groups")],
)
def test_the_container_is_given_that_group(harness, engine, joined, added):
    (harness.folder / "host.json").write_text(with_group(machine(), joined))
    written = context(harness, "--from=host.json", f"--engine={engine}")
    assert f"--group-add={added}" in written.run_line
    assert written.service["group_add"] == [str(VIDEO)]


@pytest.mark.parametrize("gpu", [None, 0])
@pytest.mark.parametrize(
    ("container", "words"),
    [
        ("Docker", f"--group-add {VIDEO}"),
        ("Podman", "--group-add keep-groups"),
        ("Kubernetes", f"{VIDEO} to the pod's securityContext.supplementalGroups"),
        (None, f"Join the group {VIDEO}"),
    ],
)
def test_the_remedy_for_closed_device_files(container, words, gpu):
    fault = NvmlFault("Insufficient Permissions", 4, gpu)
    closed = machine(host=host(container=container), nvml_faults=(fault,), gpus=failed("closed"))
    snapshot = store.load(with_group(closed).encode())
    assert words in first(snapshot).instructions.summary
    assert words in for_an_image(diagnose(snapshot), snapshot).findings[0].instructions.summary
