"""`check` on real vLLM installs, healthy and broken."""

import json
import os

import pytest

from doctor.snapshot import store
from tests.support.real import built
from tests.support.running import ROOT, check, doctor, run

REAL_LOADER = ROOT / "tests/support/real_loader.py"


def stale_nvjitlink():
    return {"LD_LIBRARY_PATH": built("stale-nvjitlink") / "nvidia/nvjitlink/lib"}


def test_healthy():
    report = check("--python", built("healthy"))
    assert (report.status, report.verdict, report.findings) == (0, "healthy", [])
    assert report.not_checked == {}


def test_wrong_torch():
    report = check("--python", built("wrong-torch"))
    assert (report.status, report.roots) == (1, ["torch-abi-mismatch"])
    assert "torch::jit::parseSchemaOrName(std::string const&, bool)" in report.words
    assert "built for torch 2.6.0" in report.words
    folded = [f for f in report.findings if f["id"] == "companion-abi-mismatch"]
    assert {f["title"].split()[0] for f in folded} == {"torchvision", "torchaudio", "xformers"}
    assert {f["caused_by"] for f in folded} == {"torch-abi-mismatch"}


def test_drifted():
    assert check("--python", built("drifted")).roots[0] == "transformers-too-new"


def test_shadowed():
    report = check("--python", built("healthy"), cwd=built("shadowed"))
    assert report.roots == ["source-shadowing"]
    assert f"{built('shadowed')}/vllm" in report.words
    assert "site-packages/vllm" in report.words


def test_a_stale_nvjitlink_is_harmless_where_torch_preloads_its_own():
    assert check("--python", built("healthy"), env=stale_nvjitlink()).findings == []


def test_a_stale_nvjitlink_is_the_cause_where_it_does_not():
    venv = built("no-preload")
    report = check("--python", venv, env=stale_nvjitlink())
    assert report.roots == ["library-shadowing"]
    overrides = report.first["remedy"]["env"]
    assert run([venv / "bin/python", "-B", "-c", "import torch"], env=overrides).returncode == 0


@pytest.mark.parametrize(
    ("rig", "env", "roots"),
    [
        ("3x3090-1x3090ti", {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, ["pcie-custom-allreduce"]),
        ("4xa10", {"CUDA_VISIBLE_DEVICES": "0,1"}, []),
    ],
)
def test_healthy_on_other_machines(rig, env, roots):
    assert check("--python", built("healthy"), rig=rig, env=env).roots == roots


def test_conda_without_vllm():
    report = check(env={"CONDA_PREFIX": built("conda")})
    assert (report.roots, report.json["subject"]["kind"]) == (["vllm-missing"], "conda")
    assert report.commands.startswith(f"vllm-doctor fix --python {built('conda')} --vllm ")


@pytest.mark.skipif(not os.path.exists("/usr/bin/python3"), reason="there is no system Python")
def test_a_system_python_without_vllm():
    report = check("--python", "/usr/bin/python3")
    assert (report.roots, report.json["subject"]["kind"]) == (["vllm-missing"], "system")
    assert " --dest " in report.first["remedy"]["commands"][0]


@pytest.mark.parametrize("setting", ["driver", "no-driver", "stale-nvjitlink"])
@pytest.mark.parametrize("name", ["healthy", "wrong-torch", "drifted", "newest", "no-preload"])
def test_the_static_verdict_equals_the_real_loaders(name, setting):
    venv = built(name)
    how = {
        "rig": None if setting == "no-driver" else "8xh100",
        "env": stale_nvjitlink() if setting == "stale-nvjitlink" else {},
    }
    saved = doctor("snapshot", "--python", venv, **how).stdout
    # A snapshot hides home folders, which the comparison needs back.
    home = os.path.expanduser("~")
    linkage = store.load(saved.replace("/home/user1", home).encode()).linkage.require()
    shipped = sorted(map(str, venv.glob("lib/python*/site-packages/vllm/**/*.so")))
    real = json.loads(run([venv / "bin/python", "-B", "-I", REAL_LOADER, *shipped], **how).stdout)
    assert linkage.torch_loads is (real is not None)
    if real:
        assert len(shipped) >= 5
        assert {b.path: b.loads for b in linkage.binaries if b.role == "vllm"} == real["verdicts"]
        from_wheels = [x.path for x in linkage.libraries if (x.package or "").startswith("nvidia")]
        assert from_wheels
        assert {os.path.realpath(path) for path in from_wheels} <= set(real["mapped"])
