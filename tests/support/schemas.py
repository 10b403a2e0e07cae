"""The published JSON Schemas, made strict so that no field can go unpublished."""

import json
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator

FOLDER = Path(__file__).parents[2] / "schemas"


def published(name):
    return json.loads((FOLDER / f"{name}.schema.json").read_text())


@cache
def validator(name):
    schema = published(name)
    Draft202012Validator.check_schema(schema)
    for definition in schema["$defs"].values():
        if "properties" in definition:
            definition["additionalProperties"] = False
    return Draft202012Validator(schema)


def valid(name, text):
    document = json.loads(text)
    validator(name).validate(document)
    return document
