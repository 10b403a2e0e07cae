"""Finding the causes' modules."""

import json
import re
import shutil
import sys

import pytest

from doctor.engine.areas import plain_check_rules
from doctor.engine.catalog import CAUSES, CHECK_RULES
from doctor.snapshot import store
from tests.support.running import ROOT, run
from tests.support.snapshots import machine

NEW_CAUSE = '''"""The host has too few processors."""

from doctor.findings import Cause, Finding, Severity
from doctor.remedies.actions import Remedy, SetEnv

cause = Cause("few-cpus", __doc__, order=595)
REMEDY = Remedy("Use one thread", [SetEnv("OMP_NUM_THREADS", "1")])
cause.fixed_signature("no CPU left", example="", title="No processor is free", remedy=REMEDY)


@cause.rule()
def check(snapshot):
    yield Finding(Severity.WARNING, "It has few", ("It has one",), REMEDY)
'''


def test_each_cause_has_its_own_place_in_the_order_and_a_module_named_after_it():
    assert len({cause.order for cause in CAUSES}) == len(CAUSES)
    modules = {path.stem for path in ROOT.glob("doctor/causes/*/[!_]*.py")}
    assert modules == {cause.id.replace("-", "_") for cause in CAUSES}


def test_a_plain_check_loads_every_rule_that_it_runs():
    assert plain_check_rules() == [rule for rule in CHECK_RULES if rule.scope == "check"]


def test_an_id_is_a_string_only_where_its_cause_is_declared():
    ids = re.compile("|".join(f'"{cause.id}"' for cause in CAUSES if "-" in cause.id))
    paths = [path for path in ROOT.glob("doctor/**/*.py") if path.parent.name != "cli"]
    named = [(found, path.stem) for path in paths for found in ids.findall(path.read_text())]
    assert [pair for pair in named if pair[0] != f'"{pair[1].replace("_", "-")}"'] == []


def test_one_new_file_adds_a_cause_to_every_command(tmp_path):
    shutil.copytree(ROOT / "doctor", tmp_path / "doctor")
    (tmp_path / "doctor/causes/host/few_cpus.py").write_text(NEW_CAUSE)
    (tmp_path / "saved.json").write_text(store.dump(machine()))

    def output(*arguments, stdin=None):
        command = [sys.executable, "-m", "doctor", *arguments, "--format=json"]
        return json.loads(run(command, rig=None, cwd=tmp_path, stdin=stdin).stdout)

    checked, logged = output("--from=saved.json"), output("explain", stdin="OSError: no CPU left")
    for (finding,) in (checked["findings"], logged["findings"]):
        assert (finding["id"], finding["remedy"]["env"]) == ("few-cpus", {"OMP_NUM_THREADS": "1"})
    assert output("--from=saved.json", "--ignore=few-cpus")["verdict"] == "healthy"
    assert output("rules", "few-cpus")["rules"][0]["summary"] == "The host has too few processors."


@pytest.mark.parametrize(
    "path", ["doctor/causes/host/mixed_gpus.py", "tests/causes/host/test_mixed_gpus.py"]
)
def test_the_manual_shows_a_real_cause(path):
    assert (ROOT / path).read_text() in (ROOT / "docs/development.md").read_text()
