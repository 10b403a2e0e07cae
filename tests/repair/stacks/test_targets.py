"""The release table and the shipped locks, checked against what they claim."""

import json

import pytest
from packaging.version import Version

from doctor.data.cuda import RECOMMENDATIONS
from doctor.data.targets import TARGETS
from doctor.repair.locks.bounds import affects_release, broken_bounds
from doctor.repair.stacks.compatibility import (
    blockers,
    generations,
    nearest_for,
    newest_for,
    without_display_cards,
)
from doctor.repair.stacks.machine import Machine, machine_for_target
from doctor.repair.stacks.table import build_of, find_release, shipped_lock, table
from tests.support.running import ROOT, doctor


def test_the_table_is_whole():
    releases = table().releases
    versions = [Version(release.version) for release in releases]
    assert versions == sorted(set(versions))
    assert releases[0].version == "0.6.0"
    for release in releases:
        build = build_of(release)
        assert build.wheels.keys() == {"vllm", *release.pins}
        assert "3.12" in release.pythons
        assert {"Turing", "Ampere", "Hopper"} <= set(generations(build)), release.version


@pytest.mark.parametrize("name", TARGETS)
def test_a_lock_is_the_newest_release_for_its_class(name):
    target, lock = TARGETS[name], shipped_lock(name)
    release = newest_for(machine_for_target(target), target.model)
    assert lock.pythons == release.pythons
    assert "://" not in (ROOT / f"lockfiles/{name}.txt").read_text()
    assert all(pin.hashes for pin in lock.pins)
    for python in lock.pythons:
        narrowed = lock.for_python(python, lock.machine)
        versions = narrowed.versions
        assert len(versions) == len(narrowed.pins)
        assert {"vllm": release.version, **release.pins}.items() <= versions.items()
        assert list(broken_bounds(versions, affects_release(release.version), {})) == []


@pytest.mark.parametrize("advice", RECOMMENDATIONS)
def test_what_check_recommends_runs_by_the_table(advice):
    build = build_of(find_release(advice.requirements[0].removeprefix("vllm==")))
    gpus = {advice.oldest_capability: "oldest", advice.newest_capability: "newest"}
    assert blockers(build, Machine(advice.least_driver_cuda, gpus)) == []


def test_the_nearest_release_may_be_older_or_newer():
    assert nearest_for(Machine((12, 8), {(12, 0): "5090"}), "0.9.2").version == "0.10.2"
    assert nearest_for(Machine((12, 8), {(12, 0): "5090"}), "0.35.0").version == "0.11.2"
    assert nearest_for(Machine((11, 4), {(8, 6): "3090"}), "0.9.2") is None


def test_a_display_card_does_not_decide():
    machine = without_display_cards(Machine((13, 2), {(6, 1): "GT 1030", (9, 0): "H100"}))
    assert newest_for(machine) == table().releases[-1]


@pytest.mark.parametrize(
    ("rig", "suits", "auto"),
    [
        ("rtx5090", [False, True, True, None], "0.34.0"),
        ("a100-r535", [True, True, False, None], "0.19.1"),
        ("driver-not-loaded", [None] * 4, None),
    ],
)
def test_targets_says_which_suit(rig, suits, auto):
    listing = json.loads(doctor("targets", "--format=json", rig=rig).stdout)
    assert [row["suits"] for row in listing["targets"]] == suits
    assert listing["auto"] == auto
    first = listing["targets"][0]
    assert (first["vllm"], first["torch"], first["runtime_cuda"]) == (
        "0.8.5.post1",
        "2.6.0",
        "12.4",
    )
    for form in ("text", "markdown"):
        text = doctor("targets", "--format", form, rig=rig).stdout
        assert first["advisories"][0]["id"] in text
        assert first["known_bugs"][0]["id"] in text
