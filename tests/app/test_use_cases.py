"""The use cases, called without a command line."""

import ast

from doctor.app.check import check
from doctor.app.options import IgnoreOptions, InspectOptions, Progress
from doctor.app.preflight import preflight
from tests.support.running import ROOT

STORED = InspectOptions(saved=str(ROOT / "tests/stored/wrong-torch.schema-1.json"))


def test_progress_goes_to_the_callback_and_nothing_is_printed(tmp_path, monkeypatch, capfd):
    (tmp_path / "pyproject.toml").write_text('[tool.vllm-doctor]\nignore = ["wsl"]')
    monkeypatch.chdir(tmp_path)
    said = []
    report, _ = check(STORED, IgnoreOptions(), Progress(said.append))
    assert report.findings[0].id == "torch-abi-mismatch"
    assert said == [f"Ignoring wsl, as {tmp_path}/pyproject.toml says."]
    assert capfd.readouterr() == ("", "")


def test_preflight_returns_the_launch_with_its_variables():
    result = preflight(["A=1 vllm serve /no/model"], STORED, IgnoreOptions(), Progress())
    assert (result.launch.arguments, result.context.env["A"]) == (("/no/model",), "1")


def test_no_use_case_knows_the_command_line():
    for file in (ROOT / "doctor/app").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                assert not any(name in ast.unparse(node) for name in ("argparse", "doctor.cli"))
