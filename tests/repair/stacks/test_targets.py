"""The release table and the shipped locks, checked against what they claim."""

import json

import pytest
from packaging.version import Version

from doctor.analysis.stacks.choice import Needs, choose, newer_releases, release_of
from doctor.analysis.stacks.compatibility import (
    generations,
    without_display_cards,
)
from doctor.analysis.stacks.machine import Machine
from doctor.analysis.stacks.table import build_of, find_release, table
from doctor.data.targets import TARGETS
from doctor.repair.locks.bounds import affects_release, broken_bounds
from doctor.repair.stacks.shipped import shipped_lock, shipped_names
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


@pytest.mark.parametrize("name", shipped_names())
def test_a_lock_is_the_newest_release_for_its_class(name):
    lock = shipped_lock(name)
    release = release_of(TARGETS[name]) if name in TARGETS else find_release(name[len("vllm-") :])
    assert lock.pythons == release.pythons
    assert "://" not in (ROOT / f"lockfiles/{name}.txt").read_text()
    assert all(pin.hashes for pin in lock.pins)
    for python in lock.pythons:
        narrowed = lock.for_python(python, lock.machine)
        versions = narrowed.versions
        assert len(versions) == len(narrowed.pins)
        assert {"vllm": release.version, **release.pins}.items() <= versions.items()
        assert list(broken_bounds(versions, affects_release(release.version), {})) == []


def test_each_newer_release_has_a_lock_and_no_other_is_shipped():
    newer = {version for target in TARGETS.values() for version in newer_releases(target)}
    assert newer_releases(TARGETS["cu128"]) == {"0.19.1": ["Turing", "Ampere", "Ada"]}
    assert set(shipped_names()) == {*TARGETS, *(f"vllm-{version}" for version in newer)}


def test_a_display_card_does_not_decide():
    machine = without_display_cards(Machine((13, 2), {(6, 1): "GT 1030", (9, 0): "H100"}))
    assert choose(machine, Needs()) == table().releases[-1]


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
    assert listing["auto_with_cuda_compat"] == ("0.36.0" if rig == "a100-r535" else None)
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
        assert f"--vllm {first['newer'][0]['vllm']}" in " ".join(text.split())
