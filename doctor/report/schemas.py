"""The JSON Schemas, made from the types that are written out."""

import json
from typing import Literal

import msgspec

from doctor.report.documents import Comparison, Report
from doctor.snapshot import store
from doctor.snapshot.model import Snapshot

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def render_schema(document: str) -> str:
    """A document's JSON Schema. It allows unknown fields, so that it passes a later release's."""
    root = {"report": Report, "diff": Comparison}.get(document) or _saved_snapshot()
    schema = {"$schema": _DIALECT, **msgspec.json.schema(root)}
    return json.dumps(schema, indent=1) + "\n"


def _saved_snapshot() -> type:
    header = [("kind", Literal[store.KIND]), ("schema", int)]
    fields = [
        (field.name, field.type, msgspec.UNSET)
        for field in msgspec.structs.fields(Snapshot)
        if field.name not in store.NEVER_SAVED
    ]
    return msgspec.defstruct("Snapshot", [*header, *fields])
