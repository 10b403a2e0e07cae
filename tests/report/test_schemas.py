"""The published JSON Schemas. Every report that a test reads as JSON is held to its own, too."""

import json

import pytest
from jsonschema import Draft202012Validator, ValidationError

from tests.support.running import ROOT, doctor
from tests.support.schemas import published, valid


@pytest.mark.parametrize("name", ["report", "snapshot", "diff"])
def test_the_published_file_is_current(name):
    """By fields alone: the rest of the wording varies with the releases of msgspec and Python."""

    def fields(schema):
        definitions = schema["$defs"].values()
        return {(*d.get("properties", ()), len(d.get("required", ()))) for d in definitions}

    assert fields(published(name)) == fields(json.loads(doctor("schema", name, rig=None).stdout))


@pytest.mark.parametrize("rig", ["4xa10", "gpu-lost", "nvml-crashes", None])
def test_a_live_snapshot_is_valid(stack, rig):
    saved = valid("snapshot", doctor("snapshot", "--python", stack.root, rig=rig).stdout)
    assert saved["linkage"]["state"] == "known"


def test_a_wrong_document_fails_and_a_later_field_does_not():
    report = valid("report", (ROOT / "tests/golden/wrong-torch.json").read_text())
    validator = Draft202012Validator(published("report"))
    validator.validate({**report, "later": 1})
    for wrong in ({"verdict": "fine"}, {"findings": [{"id": "x"}]}):
        with pytest.raises(ValidationError):
            validator.validate({**report, **wrong})
