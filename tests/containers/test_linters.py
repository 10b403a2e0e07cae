"""hadolint and docker-compose, which have to be on PATH, judge every kind of output."""

import json
import shutil

import pytest

from doctor.data.targets import TARGETS
from tests.support.build_contexts import PYTHON, BuildContext, authority, publish_nightly

ODD = """it's "$HOME" ${X:?} `id` \\ #: é😀 @PYTHON@ \\"""
OUTPUTS = [
    *([f"--target={target}"] for target in TARGETS),
    ["--target=cu130-nightly", PYTHON],
    ["--target=auto", "--from=there.json"],
    ["--vllm=0.9.2", PYTHON, "--with=cowsay", "--ca-cert=Example CA.pem", "--publish=[::]:80"],
    ["--lock=odd.txt", "--find-links=house", f"--base-image=ubuntu@sha256:{'0' * 64}"],
]


def tool(harness, name, *arguments, env=None):
    assert shutil.which(name), f"{name} is not on PATH; see docs/development.md"
    result = harness.run(shutil.which(name), *arguments, rig=None, env=env)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return result.stdout


@pytest.mark.parametrize("arguments", OUTPUTS, ids=lambda arguments: arguments[0])
def test_both_accept_it(harness, arguments):
    publish_nightly(harness, 1)
    authority(harness.folder)
    harness.doctor("snapshot", "-o", "there.json", rig="rtx5090")
    harness.doctor("lock", "--vllm=0.8.5", PYTHON, "--wheelhouse=house")
    text = (harness.folder / "house/requirements.txt").read_text()
    (harness.folder / "odd.txt").write_text(text.replace("# about: ", f"# about: {ODD}"))
    how = {"rig": "3x3090-1x3090ti", "env": {"CUDA_VISIBLE_DEVICES": "0,1,3"}}
    BuildContext(harness, *arguments, f"--model={ODD}", **how)

    assert tool(harness, "hadolint", "--failure-threshold=style", "out/Dockerfile") == ""
    flags = ("--file=out/compose.yaml", "config", "--format=json")
    config = tool(harness, "docker-compose", *flags, env={"HF_TOKEN": "from-the-shell"})
    service = json.loads(config)["services"]["vllm"]
    # Its output is a compose file again, so `$` is doubled there too.
    assert service["command"][1].replace("$$", "$") == ODD
    assert service["environment"]["HF_TOKEN"] == "from-the-shell"
