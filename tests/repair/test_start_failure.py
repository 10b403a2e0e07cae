"""`fix` on a venv that passes the check, and whose miniature server does not start."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doctor.repair.culprits import fewest_moves
from tests.support.repair_harness import fingerprint
from tests.support.tiny_server import server_files
from tests.support.wheels import WheelBuilder

NAMES = ("alpha", "beta", "gamma", "delta")
RAISES = "import alpha, beta; alpha.check(beta)"
SILENT = "import beta, delta; assert beta.NEW and delta.NEW"
SOURCE = "NEW = {}\ndef check(other):\n    return other.only_in_2\n"


@given(st.integers(1, 40), st.data())
def test_halving_finds_exactly_the_packages_that_matter(count, data):
    names = [f"p{n}" for n in range(count)]
    needed = data.draw(st.sets(st.sampled_from(names), min_size=1, max_size=3))
    suspects = data.draw(st.lists(st.sampled_from([*names, "other"]), max_size=5))
    trials = []

    def starts(moved):
        trials.append(moved)
        return needed <= set(moved)

    assert sorted(fewest_moves(names, suspects, starts)) == sorted(needed)
    assert len(trials) <= 4 + 2 * len(needed) * count.bit_length()
    assert fewest_moves(names, suspects, lambda _: False) is None


@pytest.fixture
def outdated(harness, tmp_path):
    """Installs a vLLM whose lock has version 2 of four packages, with version 1 of each."""

    def install(imports, *others):
        wheels = WheelBuilder(tmp_path / "own")
        wheels.torch("2.6.0")
        for name in NAMES:
            for version, code in (("1", SOURCE.format(False)), ("2", SOURCE.format(True))):
                files = {f"{name}/__init__.py": code + "only_in_2 = 1\n" * (version == "2")}
                harness.index.add(wheels.pure(name, version, files=files), date="2025-04-01")
        vllm = wheels.vllm("0.8.4", "2.6.0", requires=NAMES, more=server_files(imports))
        harness.index.add(vllm, date="2025-04-14")
        harness.install("vllm==0.8.4", "transformers==4.51.3", *(f"{n}==1" for n in NAMES))
        if others:
            harness.install(*others)
        return harness

    return install


def moved(harness):
    return [name for name in NAMES if harness.versions()[name] == "2"]


def test_the_package_that_the_error_blames_moves_alone(outdated):
    harness = outdated(RAISES, "cowsay==1.0")
    assert harness.check().verdict == "healthy"
    done = harness.fix("--yes")
    assert "Culprit beta 1 Change 1 beta 1 -> 2 " in done.words
    assert done.stderr.count("Trying ") == 2
    assert (moved(harness), harness.versions()["cowsay"]) == (["beta"], "1.0")
    harness.fix("--rollback")
    assert moved(harness) == []


def test_with_no_blame_the_difference_from_the_lock_is_halved(outdated):
    harness = outdated(SILENT)
    assert "Culprit beta 1, delta 1 " in harness.fix("--yes").words
    assert moved(harness) == ["beta", "delta"]


def test_a_damaged_file_gets_no_package_blamed(outdated):
    harness = outdated("import beta")
    (harness.site / "beta/__init__.py").unlink()
    (harness.site / "beta/__init__.py").write_text("1 / 0")
    done = harness.fix("--yes")
    assert "installing it afresh mends it" in done.words
    assert "Culprit" not in done.words
    assert (moved(harness), harness.python("import beta; print(beta.NEW)")) == ([], "False")


def test_a_failure_that_no_version_mends_changes_nothing(outdated):
    harness = outdated("import cowsay; cowsay.moo", "cowsay==1.0")
    before = fingerprint(harness.venv)
    done = harness.fix("--yes", expect=1)
    assert "It fails even with every package at its version" in done.words
    assert "involves cowsay, which vLLM does not require" in done.words
    assert "has no attribute 'moo'" in " ".join(done.stdout.split())
    assert fingerprint(harness.venv) == before
    assert not harness.store.exists()


def test_nothing_is_built_without_consent(outdated):
    harness = outdated(RAISES)
    assert "moving to beta 2 may mend it" in harness.fix("--dry-run").words
    assert "no terminal to ask at" in harness.fix(expect=2).words
    status, said = harness.answering(["n"])
    assert (status, "Trying" in said) == (2, False)
    status, said = harness.answering(["y", "n"])
    assert (status, "Culprit beta 1" in said) == (2, True)
    assert moved(harness) == []
    assert not harness.store.exists()


def test_quick_rehearses_nothing(outdated):
    harness = outdated(RAISES)
    assert "Nothing to change" in harness.fix("--yes", "--quick").words
    harness.install("torch==2.7.0")
    assert "nothing was rehearsed" in harness.fix("--yes", "--quick").words
    assert moved(harness) == []


def test_a_fault_behind_one_that_a_rule_knows_is_mended_with_it(outdated):
    harness = outdated(RAISES, "torch==2.7.0")
    harness.fix("--yes")
    assert (moved(harness), harness.versions()["torch"]) == (["beta"], "2.6.0")


def test_a_named_stack_that_does_not_start_is_not_swapped_in(outdated):
    harness = outdated("raise ValueError('no good')")
    done = harness.fix("--yes", "--vllm", "0.8.4", expect=2)
    assert "ValueError: no good" in done.words
    assert "--quick" in done.words
    assert moved(harness) == []
