"""`--help`, `--version`, completion, and the manual's account of the commands."""

import re
import shlex
import shutil
import subprocess

import pytest

from doctor import __version__
from doctor.cli.commands import COMMANDS
from doctor.cli.parser import parse
from tests.support.running import ROOT, doctor


def test_the_version():
    assert doctor("--version", rig=None).stdout == f"vllm-doctor {__version__}\n"


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_the_examples_in_the_help_are_accepted(cli, command):
    text = cli(*command.split(), "--help").stdout
    examples = text.partition("\nexamples:\n")[2].splitlines()
    assert examples
    for example in examples:
        program, *words = shlex.split(re.split(" [<>] ", example)[0])
        assert program == "vllm-doctor"
        assert parse(words).command == (command or [*words, "check"][0])


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_a_page_that_names_its_flags(cli, monkeypatch, command):
    def flags(text):
        return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))

    monkeypatch.setenv("COLUMNS", "500")
    usage = cli(command, "--help").stdout.partition("examples:")[0]
    pages = (ROOT / f"docs/commands/{name}.md" for name in (command, "README"))
    assert flags(usage) - flags("".join(page.read_text() for page in pages)) == set()


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("pre", ["preflight"]),
        ("--pyt", ["--python"]),
        ("fix --roll", ["--rollback"]),
        ("lock --target cu13", ["cu130", "cu130-nightly"]),
        ("check --ignore mixed", ["mixed-gpus"]),
        ("rules torch-abi", ["torch-abi-mismatch"]),
        ("diff --reference gol", ["golden.json"]),
    ],
)
def test_bash_completes(cli, tmp_path, line, offered):
    (tmp_path / "golden.json").touch()
    script = cli("completion", "bash").stdout
    function = re.search(r"^complete .*-F (\S+) vllm-doctor$", script, re.M)[1]
    script += f"""
        COMP_WORDS=(vllm-doctor {line}); COMP_CWORD={len(line.split())}
        {function} 2>/dev/null; echo "${{COMPREPLY[@]}}"
    """
    shown = subprocess.run(["bash"], input=script, text=True, capture_output=True, cwd=tmp_path)
    assert shown.stdout.split() == offered


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_accept_their_script(shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    script = doctor("completion", shell, rig=None).stdout
    assert "rollback" in script
    subprocess.run([shell, "-n"], input=script, text=True, check=True)


def test_links_in_the_manual_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
