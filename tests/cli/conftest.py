from subprocess import CompletedProcess

import pytest

from doctor.cli.main import main


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in `tmp_path`, for tests that are not about the process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        stdout, stderr = capsys.readouterr()
        assert "internal error" not in stderr
        assert "bug in vllm-doctor" not in " ".join(stdout.split())
        return CompletedProcess(arguments, status, stdout, stderr)

    return run
