"""`vllm-doctor explain`, as a user runs it."""

import sys

import pytest

from tests.support.fake_venv import NEW_ABI_SYMBOL
from tests.support.logs import HEALTHY, OOM, logged, raised, start
from tests.support.running import Checked, doctor, run

FAILED = start() + raised(OOM, "load_model")
SECRET = "s3cr3t-Value-0042"
HF_TOKEN = "hf_" + "aB3" * 11
WITH_A_SECRET = [
    f"vllm: error: unrecognized arguments: --zebra --api-key {SECRET}",
    f"ValueError: bad args Namespace(api_key='{SECRET}', port=1)",
    f"ValueError: bad args {{'api_key': ['{SECRET}'], 'port': 1}}",
    f"ValueError: cannot fetch https://me:{SECRET}@example.org/model",
    f"ValueError: cannot fetch https://example.org/model?X-Amz-Signature={SECRET}",
    f"ValueError: header Authorization: Bearer {SECRET}",
    f"ValueError: Invalid user token {HF_TOKEN}",
    start(api_key=SECRET) + raised(f"KeyError: '{SECRET}'"),
    f"PyTorch version: 2.6.0\nVLLM_API_KEY={SECRET}\nValueError: {SECRET} is wrong",
]


def explain(text, *arguments):
    return doctor("explain", *arguments, stdin=text, rig=None)


@pytest.fixture
def explained(cli, tmp_path):
    def run(text, *arguments):
        (tmp_path / "log").write_text(text, encoding="utf-8")
        return cli("explain", "log", *arguments)

    return run


def checked(text, *arguments):
    return Checked(explain(text, "--format", "json", *arguments))


def test_a_file_and_standard_input_give_the_same_report(tmp_path):
    (tmp_path / "vllm.log").write_text(FAILED)
    from_file = explain(None, tmp_path / "vllm.log")
    assert (from_file.returncode, from_file.stderr) == (1, "")
    assert "error: weights-oom" in from_file.stdout
    assert explain(FAILED, "-").stdout == explain(FAILED).stdout == from_file.stdout


def test_exit_status_and_ignoring():
    warned = logged("Detected different devices in the system: A, B.", "WARNING")
    assert (checked(HEALTHY).status, checked(HEALTHY).verdict) == (0, "healthy")
    assert (checked(warned).status, checked(warned, "--strict").status) == (0, 1)
    assert checked(FAILED).json["subject"]["vllm"] == "0.11.0"
    assert checked(FAILED, "--ignore", "weights-oom").findings == []
    assert "did you mean weights-oom" in explain(FAILED, "--ignore", "weight-oom").stderr


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "it is empty"),
        (b" \r\n\n", "it is empty"),
        (bytes(range(256)) * 9, "it is binary"),
        (b"PK\3\4 vllm.log", "zip archive"),
        (b"\x1f\x8b not really", "damaged gzip"),
        (None, "No such file"),
    ],
)
def test_what_is_no_text_is_refused(cli, tmp_path, content, reason):
    if content is not None:
        (tmp_path / "input").write_bytes(content)
    result = cli("explain", "input")
    assert (result.returncode, result.stdout) == (2, "")
    assert reason in result.stderr


@pytest.mark.parametrize("text", WITH_A_SECRET)
@pytest.mark.parametrize("form", ["text", "json", "markdown"])
def test_no_output_has_a_secret(explained, text, form):
    result = explained(text, "--format", form, "--verbose")
    assert result.returncode == 1
    assert "0042" not in result.stdout
    assert "aB3" not in result.stdout


@pytest.mark.parametrize("form", ["text", "json", "markdown"])
def test_control_characters_are_made_harmless(explained, form):
    text = raised("ValueError: a\x1b]0;title\x07b\x1bc\x08\x9b2J\u202ed ```")
    output = explained(text, "--format", form).stdout
    assert "ValueError: ab" in output
    assert output.replace("\n", "").isprintable()
    assert "\\u001b" not in output


def test_a_value_from_the_log_stays_one_word_of_the_shell():
    text = """vllm: error: argument --a: invalid loads value: "{'b': '$(touch x)'}\""""
    assert """--a '{"b": "$(touch x)"}'""" in explain(text, "--format", "markdown").stdout


def test_what_the_real_loader_says_gets_the_answer_of_check(stack):
    stack.install_vllm(calls=[NEW_ABI_SYMBOL])
    failure = run([stack.root / "bin/python", "-c", "import torch, vllm._C"], rig=None)
    assert checked(failure.stderr).roots == stack.check().roots == ["torch-abi-mismatch"]


def test_what_real_python_prints_of_a_chain():
    code = "try:\n    {}['inner']\nexcept KeyError:\n    raise RuntimeError('outer')"
    failure = run([sys.executable, "-c", code], rig=None)
    assert "KeyError: 'inner'" in checked(failure.stderr).first["evidence"][0]


def test_deep_names_a_cause_by_the_same_signatures(stack):
    error = "RuntimeError('Cannot re-initialize CUDA in forked subprocess')"
    stack.write("transformers/__init__.py", f"raise {error}\n")
    report = stack.check("--deep", "--ignore", "gpu-busy", rig="h100-busy")
    assert report.graded == ["error fork-after-cuda"]
    assert "Importing transformers fails" in report.words
