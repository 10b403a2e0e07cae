"""What users keep from earlier releases. `tests/repair` opens the stored locks and journals."""

import shutil

import pytest
from msgspec import Struct, convert, structs

from doctor import api
from doctor.snapshot import store
from tests.support.running import ROOT, check
from tests.support.schemas import valid

STORED = ROOT / "tests/stored"
RELEASES = sorted(STORED.glob("[0-9]*"))
SNAPSHOTS = [*STORED.glob("*.json"), *(release / "snapshot.json" for release in RELEASES)]


def named(path):
    return str(path.relative_to(STORED))


def holds(ours, stored):
    ours = structs.asdict(ours) if isinstance(ours, Struct) else ours
    if isinstance(stored, dict):
        return all(holds(ours.get(key), value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(ours) == len(stored) and all(map(holds, ours, stored))
    return ours == stored


def fields(value, path=""):
    """Each field's path, with the type of its value."""
    if isinstance(value, dict):
        return {field for key, inner in value.items() for field in fields(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {(path, list), *(field for inner in value for field in fields(inner, f"{path}[]"))}
    return {(path, type(value))}


@pytest.mark.parametrize("path", SNAPSHOTS, ids=named)
def test_a_snapshot_opens_whole(path):
    stored = valid("snapshot", path.read_text())
    del stored["kind"], stored["schema"]
    snapshot = store.load(path.read_bytes())
    assert holds(snapshot, stored)
    assert store.load(store.dump(snapshot).encode()) == snapshot


@pytest.mark.parametrize("release", RELEASES, ids=named)
def test_a_program_written_against_a_report_still_finds_its_fields(release):
    stored = valid("report", (release / "report.json").read_text())
    today = check("--from", release / "snapshot.json", rig=None)
    assert fields(stored) <= fields(today.json)
    assert (today.verdict, today.json["subject"]) == (stored["verdict"], stored["subject"])
    assert today.first["id"] == convert(stored, api.Report).findings[0].id


@pytest.mark.parametrize("release", RELEASES, ids=named)
def test_a_configuration_still_applies(release, tmp_path):
    shutil.copy(release / "config.toml", tmp_path / "pyproject.toml")
    report = check("--from", release / "snapshot.json", rig=None, cwd=tmp_path)
    assert report.roots
    assert "torch-abi-mismatch" not in report.roots
