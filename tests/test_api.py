"""The Python interface."""

import re

import pytest

from doctor import api
from tests.support.fake_venv import NEW_ABI_SYMBOL
from tests.support.running import ROOT

STORED = ROOT / "tests/stored/wrong-torch.schema-1.json"


def test_check_snapshot_and_diff(stack, tmp_path):
    (tmp_path / "before.json").write_text(api.snapshot(stack.root))
    stack.install_torch("2.7.0", symbols=[NEW_ABI_SYMBOL])
    (tmp_path / "after.json").write_text(api.snapshot(stack.root))
    report = api.check(stack.root, expect_gpus=0)
    assert (report.verdict, report.findings[0].id) == ("errors", "torch-abi-mismatch")
    assert report.findings[0].remedy.commands[0].startswith("vllm-doctor fix")
    comparison = api.diff(tmp_path / "after.json", reference=tmp_path / "before.json")
    assert (comparison.drifted, comparison.groups[1].differences[0].name) == (["after"], "torch")


def test_explain_and_preflight():
    report = api.explain("OSError: [Errno 98] Address already in use\n")
    assert report.findings[0].id == "port-in-use"
    launch = api.preflight(["vllm", "serve", "/no/model", "-tp", "2"], saved=STORED).launch
    assert (launch.command, launch.gpus) == ("vllm serve /no/model -tp 2", 2)


def test_only_its_arguments_count_not_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "doctor.py").write_text("raise SystemExit(9)")
    (tmp_path / "pyproject.toml").write_text('[tool.vllm-doctor]\nignore = ["torch-abi-mismatch"]')
    monkeypatch.chdir(tmp_path)
    assert api.check(saved=STORED).findings[0].id == "torch-abi-mismatch"
    assert api.check(saved=STORED, ignore="torch-abi-mismatch").findings[0].id != (
        "torch-abi-mismatch"
    )


def test_a_refusal_is_an_exception():
    with pytest.raises(api.DoctorError, match=r"^cannot read -x: No such file"):
        api.check(saved="-x")
    with pytest.raises(api.DoctorError, match="cannot be used with --from"):
        api.check(saved=STORED, deep=True)


def test_every_public_name_is_there():
    assert [name for name in api.__all__ if not hasattr(api, name)] == []


def test_the_manual_names_all_of_it():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in api.__all__ if not re.search(rf"`{name}\b", page)] == []
