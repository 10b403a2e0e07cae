"""Installed callers in a real venv, and their tracebacks."""

import shlex

import pytest

from tests.support import logs
from tests.support.running import Checked, doctor, run

ID = "caller-vllm-mismatch"
GUIDED = "from vllm.sampling_params import GuidedDecodingParams\n"
NO_GUIDED = "ImportError: cannot import name 'GuidedDecodingParams' from 'vllm.sampling_params'"


@pytest.fixture
def new(stack):
    """A vLLM 0.35.0 with one module."""
    stack.install_vllm("0.35.0")
    stack.write("vllm/sampling_params.py", "class StructuredOutputsParams: ...\n")
    return stack


def add(venv, files, requires=('vllm>=0.8; extra == "vllm"',), name="trainer", top="trainer"):
    for path, text in {"__init__.py": "", **files}.items():
        venv.write(f"{top}/{path}", text)
    return venv.record(name, "1.0", top, requires=requires)


def warnings(venv):
    checked = venv.check()
    assert checked.status == 0
    return [finding for finding in checked.findings if finding["id"] == ID]


def test_an_import_that_really_fails_is_named_with_its_line_range_and_both_ways_out(new):
    add(new, {"serve.py": f"import os\nif os.sep:\n    {GUIDED}"})
    assert NO_GUIDED in run([new.python, "-c", "import trainer.serve"]).stderr
    (finding,) = warnings(new)
    assert finding["severity"] == "warning"
    assert finding["location"] == {"file": "trainer/serve.py", "line": 3}
    assert finding["evidence"][0].startswith("trainer/serve.py:3 imports")
    assert "vllm>=0.6.3,<=0.11.2" in finding["evidence"][1]
    assert "a newer trainer" in finding["remedy"]["summary"]
    assert "vllm>=0.8.0,<=0.11.2" in finding["remedy"]["summary"]
    (command,) = finding["remedy"]["commands"]
    assert shlex.split(command)[-3::2] == ["trainer[vllm]>1.0", "vllm==0.35.0"]


def test_the_installed_files_outrank_the_index(new):
    add(new, {"serve.py": GUIDED})
    new.write("vllm/sampling_params.py", "GuidedDecodingParams = 1\n")
    assert warnings(new) == []


def test_the_callers_code_is_not_run(new, tmp_path):
    add(new, {"__init__.py": f"open({str(tmp_path / 'ran')!r}, 'w')\n{GUIDED}"})
    assert warnings(new)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("requires", "warned"),
    [
        (["vllm<0.30"], True),
        (['vllm[audio]==0.10.2; extra == "vllm"'], True),
        (['vllm<0.9; extra == "old"', 'vllm>=0.30; extra == "new"'], False),
        (["vllm", "vllm-flash-attn<1"], False),
        (["vllm<<"], False),
    ],
)
def test_the_declared_range(new, requires, warned):
    add(new, {}, requires)
    assert bool(warnings(new)) == warned


@pytest.mark.parametrize("version", ["0.8.5.post1", "0.8.5+cu126", "0.9.1.dev3+g12345"])
def test_a_range_does_not_rule_out_another_build_of_its_release(stack, version):
    stack.install_vllm(version)
    add(stack, {}, ["vllm<=0.8.5"])
    assert warnings(stack) == []


def test_only_a_package_that_requires_vllm_or_plugs_into_it_is_read(new):
    info = add(new, {"serve.py": GUIDED}, requires=())
    assert warnings(new) == []
    new.write(info / "entry_points.txt", "[vllm.general_plugins]\nit = trainer:register\n")
    assert warnings(new)


def test_a_dependency_of_vllm_is_no_caller(stack):
    stack.install_vllm("0.35.0", requires=["middle"])
    stack.package("middle", "1.0", requires=["trainer"])
    add(stack, {"serve.py": GUIDED})
    assert warnings(stack) == []


def test_tests_and_modules_for_other_releases_are_passed_over(new):
    chooser = "import vllm\nif vllm.__version__ < '0.12':\n    from .old.engine import it\n"
    add(
        new, {"__init__.py": chooser, "old/engine.py": "", "old/a.py": GUIDED, "tests/a.py": GUIDED}
    )
    assert warnings(new) == []
    add(new, {"__init__.py": chooser, "main.py": "from trainer.old import a\n"})
    assert warnings(new)[0]["location"]["file"] == "trainer/old/a.py"


@pytest.mark.parametrize(
    "text",
    [f"{GUIDED}def f(): ...\n", f"def f():\n    {GUIDED}", f"{GUIDED}x = '''\ndef f(): ...\n'''\n"],
)
def test_an_import_is_found_before_and_after_the_first_definition(new, text):
    add(new, {"serve.py": text})
    assert len(warnings(new)) == 1


def test_a_file_that_does_not_parse_is_not_checked_and_no_alarm(new):
    add(new, {"serve.py": f"{GUIDED}x = (\n"})
    checked = new.check("--ignore=driver-too-old")
    assert "trainer/serve.py" in checked.not_checked[ID]
    assert checked.verdict == "healthy"


def test_a_saved_snapshot_gives_the_same_and_answers_for_another_release(new, tmp_path):
    add(new, {"serve.py": GUIDED})
    saved, script = tmp_path / "saved.json", new.write(tmp_path / "a.py", "import vllm\n")
    doctor("snapshot", "--python", new.root, "-o", saved)
    assert ID in Checked(doctor("check", "--from", saved, "--format=json")).roots
    for release, warned in (("0.12.0", True), ("0.11.2", False)):
        result = doctor("preflight", "--from", saved, "--vllm", release, "--format=json", script)
        assert (ID in Checked(result).roots) == warned
        assert Checked(result).json["release"]["newest_that_works"] == "0.11.2"


@pytest.mark.parametrize(
    ("error", "frames", "words"),
    [
        (NO_GUIDED, ["lm_eval/models/a.py:<module>"], ["lm-eval uses", "removed in 0.12.0"]),
        (
            "ModuleNotFoundError: No module named 'vllm.worker'",
            ["swift/llm/a.py:<module>"],
            ["ms-swift uses", "a newer ms-swift", "vllm<=0.11.0"],
        ),
        (
            "ImportError: cannot import name 'get_ip' from 'vllm.utils'",
            ["/src/verl/verl/workers/vllm_rollout/a.py:<module>"],
            ["verl uses", "vllm.utils.network_utils.get_ip"],
        ),
        (
            "ModuleNotFoundError: No module named 'vllm.tokenizers'",
            ["/home/me/vllm_test/run.py:<module>"],
            ["The calling code uses", "Use vllm>=0.12.0"],
        ),
        (
            "AttributeError: module 'vllm.envs' has no attribute 'VLLM_USE_V1'",
            ["openrlhf/a.py:f", "vllm/envs.py:__getattr__"],
            ["openrlhf uses", "removed in 0.11.1"],
        ),
        (
            "TypeError: EngineArgs.__init__() got an unexpected keyword argument 'device'",
            [
                "trl/trainer/a.py:__init__",
                "vllm/utils.py:inner",
                "vllm/entrypoints/llm.py:__init__",
            ],
            ["trl uses", "EngineArgs(device=...)"],
        ),
        (
            "TypeError: LLM.generate() got an unexpected keyword argument 'prompt_token_ids'",
            ["lighteval/a.py:f"],
            ["lighteval uses", "removed in 0.10.2"],
        ),
        (
            "AttributeError: 'SamplingParams' object has no attribute 'best_of'",
            ["unsloth_zoo/a.py:f"],
            ["unsloth-zoo uses SamplingParams.best_of", "removed in 0.12.0"],
        ),
    ],
)
def test_a_traceback(error, frames, words):
    text = logs.raised(error, *frames)
    assert logs.graded(text) == [f"error {ID}"]
    said = logs.words(logs.first(text))
    assert [word for word in words if word not in said] == []
    # Nothing in a log is trusted enough to be installed.
    assert logs.first(text).instructions.commands == ()


def test_msgspec_names_no_class_so_the_calling_line_does():
    text = logs.raised("TypeError: Unexpected keyword argument 'guided_decoding'", "trl/a.py:f")
    assert logs.graded(text) == ["error unrecognized-error"]
    text = text.replace("return step(state)", "p = SamplingParams(**kwargs)")
    assert "structured_outputs" in logs.words(logs.first(text))


@pytest.mark.parametrize(
    "text",
    [
        logs.raised(NO_GUIDED, "vllm/engine/a.py:<module>"),
        logs.raised(
            "ModuleNotFoundError: No module named 'vllm.v1'; 'vllm' is not a package", "/a.py:f"
        ),
        logs.start("0.8.5") + logs.raised(NO_GUIDED, "trl/a.py:<module>"),
        logs.raised("ImportError: cannot import name 'LLM' from 'vllm' (/w/vllm.py)", "/w/a.py:f"),
        logs.raised("AttributeError: 'ModelConfig' object has no attribute 'task'", "/w/a.py:f"),
        logs.raised(
            "AttributeError: 'SamplingParams' object has no attribute 'best_of'", "sglang/a.py:f"
        ),
        logs.raised(
            "TypeError: Trainer.__init__() got an unexpected keyword argument 'task'", "trl/a.py:f"
        ),
    ],
)
def test_what_is_no_mismatch(text):
    assert f"error {ID}" not in logs.graded(text)


def test_a_users_own_engine_argument_stays_a_flag_and_gets_its_releases():
    error = "TypeError: EngineArgs.__init__() got an unexpected keyword argument 'task'"
    finding = logs.first(logs.raised(error, "/w/a.py:f", "vllm/entrypoints/llm.py:__init__"))
    assert finding.id == "flag-unknown"
    assert "task: added in 0.6.4, removed in 0.13.0" in finding.evidence


def explained(venv, text):
    result = doctor("explain", "--python", venv.root, "--format=json", stdin=text)
    return Checked(result)


def test_with_the_environment_the_owner_and_the_command_are_exact(new):
    add(new, {"serve.py": GUIDED}, name="acme-trainer")
    checked = explained(new, run([new.python, "-c", "import trainer.serve"]).stderr)
    assert checked.graded == [f"error {ID}", f"warning {ID}"]
    assert checked.first["title"].startswith("acme-trainer uses")
    assert shlex.split(checked.commands)[-3::2] == ["acme-trainer[vllm]>1.0", "vllm==0.35.0"]
    assert checked.json["subject"]["vllm"] == "0.35.0"


def test_a_package_that_only_the_log_names_gets_no_command(new):
    checked = explained(new, logs.raised(NO_GUIDED, "stranger/a.py:<module>"))
    assert (checked.roots, checked.commands) == ([ID], "")


def test_a_log_from_another_release_says_so(stack):
    checked = explained(stack, logs.start("0.35.0") + logs.raised(NO_GUIDED, "trl/a.py:<module>"))
    assert "This environment's vLLM 0.8.5 has it" in checked.words


def test_the_environments_own_remedy_replaces_a_general_one(stack):
    stack.install_torch("2.7.0", symbols=())
    error = run([stack.python, "-c", "import torch, vllm._C"]).stderr
    checked = explained(stack, error)
    assert checked.roots == ["torch-abi-mismatch"]
    assert checked.commands == f"{stack.check().commands} --with torch==2.6.0"


def test_an_environment_that_is_not_there_is_refused():
    result = doctor("explain", "--python", "/nonexistent", stdin=logs.HEALTHY)
    assert (result.returncode, result.stdout) == (2, "")
