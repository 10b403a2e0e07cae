"""The three report formats."""

import io
import json
import os
import pty
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from doctor.engine.catalog import CAUSES
from doctor.engine.diagnose import diagnose
from doctor.findings import Diagnosis, Finding, NotChecked, Severity
from doctor.remedies.actions import Remedy
from doctor.remedies.instructions import Instructions
from doctor.report import shell
from doctor.report.as_json import render_json
from doctor.report.markdown import render_markdown
from doctor.report.screen import Screen
from doctor.report.text import write_text
from doctor.snapshot import store
from doctor.snapshot.machine import Toolkit
from tests.support.fake_venv import FakeVenv
from tests.support.running import DOCTOR, ROOT, doctor
from tests.support.snapshots import machine

STORED = ROOT / "tests/stored/wrong-torch.schema-1.json"
WORDS = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=40)


def as_text(report, snapshot, **options):
    out = io.StringIO()
    write_text(report, snapshot, Screen(out, styled=False), **options)
    return out.getvalue()


@pytest.mark.parametrize(
    ("name", "render"), [("txt", as_text), ("md", render_markdown), ("json", render_json)]
)
def test_the_whole_report_for_a_real_wrong_torch(name, render):
    """After a deliberate change, run with UPDATE_GOLDEN=1 and read the diff."""
    snapshot = store.load(STORED.read_bytes())
    golden, text = ROOT / f"tests/golden/wrong-torch.{name}", render(diagnose(snapshot), snapshot)
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(text)
    assert text == golden.read_text()


def test_piped_text_is_plain_and_fits_one_screen():
    text = doctor("--from", STORED).stdout
    assert text.isascii()
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert len(text.splitlines()) <= 30


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_the_same_words_in_colour(env, coloured):
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "80", **env}
    subprocess.run([DOCTOR, "--from", STORED], stdout=theirs, env=env)
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
        while True:
            shown += os.read(ours, 1 << 16)
    os.close(ours)
    text = shown.decode().replace("\r\n", "\n")
    assert bool(re.search(r"\x1b\[[\d;]*3\dm", text)) is coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", text) == doctor("--from", STORED).stdout


@pytest.mark.parametrize("form", ["text", "markdown", "json"])
def test_an_ascii_locale_and_an_awkward_path(tmp_path, form):
    venv = FakeVenv(tmp_path, "caf\u00e9 $(id) [red]\x1b[2J")
    env = {"LANG": "C", "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    result = doctor("--python", venv.root, "--format", form, env=env)
    assert result.returncode == 1
    assert "vllm-missing" in result.stdout
    assert result.stdout.isascii()
    assert "\x1b" not in result.stdout


def test_verbose_lists_every_symbol():
    assert "parseSchema(" not in doctor("--from", STORED).stdout
    assert "parseSchema(" in doctor("--from", STORED, "--verbose").stdout


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([DOCTOR, "--from", STORED], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@settings(max_examples=60)
@given(st.lists(WORDS, min_size=1, max_size=5), WORDS)
def test_a_shell_reads_remedies_back_unchanged(words, value):
    words = [f"/{word}" for word in words]
    command = ("printf", r"%s\0", *words)
    remedy = Instructions(
        "", (command, ("printenv", "V")), env={"V": f"/{value}".replace(":~", ":")}
    )
    script = "\n".join(line for step in shell.steps(remedy) for line in shell.folded(step, 30))
    assert all(line.isprintable() for line in script.split("\n"))
    output = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert output.decode().split("\0") == [*words, remedy.env["V"] + "\n"]


def test_a_home_folder_in_a_remedy_expands():
    remedy = Instructions("", (("printenv", "V"), ("echo", "~/my env")), env={"V": "~/a b:~/c"})
    script = " ".join(word for step in shell.steps(remedy) for word in step)
    output = subprocess.check_output(["bash", "-c", script], env={"HOME": "/h"}, text=True)
    assert output == "/h/a b:/h/c\n/h/my env\n"


@given(st.text("ab1 `*_[]()<>|&#!~\\-+.=\n", min_size=1).filter(lambda text: "a" in text))
def test_markdown_keeps_text_as_text(text):
    def tags(text):
        steps = Instructions(text, ((text,),))
        finding = Finding(Severity.ERROR, text, (text,), Remedy(""), id="x", instructions=steps)
        markdown = render_markdown(Diagnosis((finding,), ()), machine())
        return re.findall(r"<(\w+)", MarkdownIt("gfm-like", {"linkify": False}).render(markdown))

    assert tags(text) == tags("a")


def test_rules_lists_and_explains_every_rule():
    listed = json.loads(doctor("rules", "--format", "json").stdout)["rules"]
    assert [entry["id"] for entry in listed] == [cause.id for cause in CAUSES]
    for entry in listed:
        assert all(field in entry["page"] for field in ("Seen as:", "Remedy:", "Source:"))
    assert "mixed-gpus" in doctor("rules").stdout
    assert "CUDA_DEVICE_ORDER=PCI_BUS_ID" in doctor("rules", "mixed-gpus").stdout


def test_the_rules_reference_is_current():
    assert doctor("rules", "--format", "markdown").stdout == (ROOT / "docs/rules.md").read_text()


def test_diagnostics_and_no_command_both_mean_check():
    reports = {
        doctor(*words, "--from", STORED).stdout for words in ([], ["check"], ["diagnostics"])
    }
    assert len(reports) == 1


def test_the_cause_and_the_command_come_before_all_else():
    snapshot = store.load(STORED.read_bytes())
    for render in (as_text, render_markdown):
        text = render(diagnose(snapshot), snapshot)
        parts = ("was built for torch", "vllm-doctor fix", "Evidence", "CUDA runtime")
        assert list(map(text.index, parts)) == sorted(map(text.index, parts))


def not_checked_lines(*reasons, findings=(), failures=(), **options):
    gaps = tuple(NotChecked(f"rule-{n}", reason) for n, reason in enumerate(reasons))
    text = as_text(Diagnosis(findings, gaps, failures), machine(), **options)
    return text[text.index("Not checked") :].splitlines() if "Not checked" in text else []


def test_not_checked_is_one_line_unless_it_changes_what_to_do():
    long, advice = "of a reason " * 9, "describe one with --gpu"
    assert not_checked_lines("it rains") == ["Not checked: rule-0, because it rains"]
    assert not_checked_lines(long, "b", "c", "d") == ["Not checked: 4 rules; -v says why"]
    assert len(not_checked_lines("a", "b", "c", verbose=True)) == 3
    lines = not_checked_lines("a", "b", advice, "NVML hung", failures=("NVML hung",))
    assert [line.rpartition(" ")[2] for line in lines] == ["--gpu", "hung", "why"]


def test_nothing_is_listed_as_not_checked_where_vllm_is_not_installed():
    missing = (Finding(Severity.ERROR, "No vLLM", (), Remedy(""), id="vllm-missing"),)
    assert not_checked_lines("a", "b", findings=missing) == []
    assert not_checked_lines("a", "b", findings=missing, failures=("b",))


def test_toolkits_that_are_not_in_use_are_listed_only_if_verbose():
    used = Toolkit("/used", ("PATH",), (12, 4), "/used/bin/nvcc", selected_by="PATH")
    snapshot = machine(toolkits=(Toolkit("/idle", ("/opt",), (11, 8), "/idle/bin/nvcc"), used))
    report = diagnose(snapshot)
    assert "/used" in as_text(report, snapshot)
    assert "/idle" not in as_text(report, snapshot)
    assert "/idle" in as_text(report, snapshot, verbose=True)
