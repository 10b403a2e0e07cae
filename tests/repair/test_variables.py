"""Findings that `fix` clears by overriding a variable."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doctor.collect.runtime.variables_script import changes
from doctor.repair.variables import override_of
from doctor.report.repair import systemd_line
from tests.support.native import library
from tests.support.repair_harness import fingerprint

MIXED = {"rig": "3x3090-1x3090ti"}
ORDER = "import os; print(os.environ.get('CUDA_DEVICE_ORDER'))"


def test_the_order_is_overridden_in_place_and_rolled_back(harness):
    harness.healthy()
    before = fingerprint(harness.venv)
    assert "mixed-gpus" in harness.check(**MIXED).roots
    words = harness.fix("--yes", **MIXED).words
    assert 'Environment="CUDA_DEVICE_ORDER=PCI_BUS_ID"' in words
    assert not (harness.store / "previous-1").exists()
    assert harness.python(ORDER, env={"PYTHONDONTWRITEBYTECODE": ""}) == "PCI_BUS_ID"
    assert "mixed-gpus" not in harness.check(**MIXED).roots
    assert "Variables CUDA_DEVICE_ORDER" in harness.doctor("--python=venv", **MIXED).words
    harness.fix("--rollback")
    assert fingerprint(harness.venv) == before


def test_a_launchs_own_choice_stands(harness):
    harness.healthy()
    harness.fix("--yes", **MIXED)
    assert harness.python(ORDER, env={"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}) == "FASTEST_FIRST"
    indices = {"CUDA_VISIBLE_DEVICES": "1"}
    assert harness.python(ORDER, env=indices) == "None"
    assert "mixed-gpus" in harness.check(env=indices, **MIXED).roots


def test_cards_named_by_index_are_not_renumbered_unasked(harness):
    harness.healthy()
    indices = {"CUDA_VISIBLE_DEVICES": "0,1"}
    assert "cannot mend: warning: mixed-gpus" in harness.fix("--yes", env=indices, **MIXED).words
    assert harness.python(ORDER) == "None"
    assert harness.answering(["y", "y"], env=indices, **MIXED)[0] == 0
    assert harness.python(ORDER, env=indices) == "PCI_BUS_ID"


def test_hidden_gpus_stay_hidden(harness):
    harness.healthy()
    harness.fix("--yes", env={"CUDA_VISIBLE_DEVICES": ""}, expect=1)
    assert not harness.store.exists()


def test_a_cache_is_not_aimed_at_a_folder_that_anyone_could_make(harness):
    harness.healthy()
    (harness.folder / "file").touch()
    env = {"VLLM_CACHE_ROOT": harness.folder / "file/cache"}
    words = harness.fix("--yes", env=env, expect=1).words
    assert "cannot mend: error: cache-unwritable" in words
    assert "mkdir -m 700" in words
    assert not harness.store.exists()


def test_an_override_outlives_a_rebuild(harness):
    harness.healthy()
    harness.fix("--yes", **MIXED)
    harness.fix("--vllm=0.9.2", "--yes")
    assert harness.python(ORDER) == "PCI_BUS_ID"


@pytest.mark.parametrize("met", ["by the old venv", "only by the new venv"])
def test_a_stale_library_is_kept_from_the_real_loader(harness, met):
    harness.index.add(harness.wheels.torch("2.5.1", new_abi=True, preloads=False))
    harness.index.add(harness.wheels.vllm("0.7.3", "2.5.1"), date="2025-04-02")
    harness.install("vllm==0.7.3" if met == "by the old venv" else "vllm==0.8.5", "transformers<5")
    stale = harness.folder / 'it\'s "stale"'
    library(stale / "libnvJitLink.so.12", versions={"libnvJitLink.so.12": ["older"]})
    env = {"LD_LIBRARY_PATH": f"/kept:{stale}"}
    assert harness.loads(env=env) == (met != "by the old venv")
    stack = [] if met == "by the old venv" else ["--vllm=0.7.3"]
    harness.fix("--yes", *stack, env=env)
    assert harness.loads(env=env)
    assert harness.check(env=env).verdict == "healthy"
    program = "import os, sys; print(os.environ['LD_LIBRARY_PATH'], sys.argv[1:], input())"
    result = harness.run(harness.venv / "bin/python", "-c", program, "", "a b", env=env, stdin="in")
    assert result.stdout.startswith(f"{harness.site}/nvidia/nvjitlink/lib:")
    assert result.stdout.endswith(f":/kept:{stale} ['', 'a b'] in\n")


def test_a_torch_on_pythonpath_is_no_reason_to_rebuild(harness):
    harness.healthy()
    harness.uv("pip", "install", "--python=venv", "--target=other", "--no-deps", "torch==2.7.0")
    env = {"PYTHONPATH": harness.folder / "other"}
    assert "UnsetEnvironment=PYTHONPATH" in harness.fix("--yes", env=env).words
    assert harness.loads(env=env)
    assert not (harness.store / "previous-1").exists()


folders = st.lists(st.sampled_from(["/a", "/b", "/c", "/d"]), unique=True).map(":".join)


@given(before=folders, after=folders)
def test_an_override_of_a_list_gives_the_remedys_value_and_is_idempotent(before, after):
    overrides, env = [override_of("PATH", before, after)], {"PATH": before}
    env = {"PATH": changes(overrides, env).get("PATH", before) or ""}
    assert env == {"PATH": after}
    assert changes(overrides, env) == {}


@pytest.mark.parametrize(
    ("value", "line"),
    [('a"b\\', 'Environment="A=a\\"b\\\\"'), ("5%\n", 'Environment="A=5%%\\x0a"')],
)
def test_a_value_stays_text_in_a_unit(value, line):
    assert systemd_line("A", value) == line
