"""Merge uv's settings files as uv does, and keep from it those that would spoil a lock or a venv.

Source: "Configuration files" in uv's manual. Each harmful key was tried on uv 0.13.15.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Table = dict[str, Any]

_HARMFUL = {
    *("constraint-dependencies", "exclude-dependencies", "override-dependencies", "no-binary"),
    *("no-deps", "no-emit-package", "prefix", "prerelease", "resolution", "target"),
}
# Only a pyproject.toml may hold these.
_OF_A_PROJECT = {
    *("build-backend", "conflicts", "default-groups", "dependency-groups", "dev-dependencies"),
    *("environments", "managed", "package", "required-environments", "sources", "workspace"),
}
_PLACES = {"cache-dir", "extra-index-url", "find-links", "index", "index-url", "pip", "url"}


def merged(tables: Sequence[Table]) -> Table:
    """The first value of a key counts, except that lists are joined and tables merged."""
    whole: Table = {}
    for table in tables:
        for key, value in table.items():
            earlier = whole.setdefault(key, value)
            if earlier is not value and isinstance(earlier, list) and isinstance(value, list):
                whole[key] = earlier + value
            elif earlier is not value and isinstance(earlier, dict) and isinstance(value, dict):
                whole[key] = merged([earlier, value])
    return whole


def anchored(value: Any, folder: Path) -> Any:
    """With absolute paths: a relative one starts at the folder of its file."""
    if isinstance(value, dict):
        return {k: anchored(v, folder) if k in _PLACES else v for k, v in value.items()}
    if isinstance(value, list):
        return [anchored(item, folder) for item in value]
    return str(folder / value) if isinstance(value, str) and "://" not in value else value


def stand_in(settings: Table) -> Table | None:
    """What to give uv in place of its files, or None if they do no harm. Most have no negation."""
    harmless = _harmless(settings)
    if harmless == settings:
        return None
    return {key: value for key, value in harmless.items() if key not in _OF_A_PROJECT}


def _harmless(table: Mapping[str, Any]) -> Table:
    return {
        key: _harmless(value) if key == "pip" and isinstance(value, dict) else value
        for key, value in table.items()
        if key not in _HARMFUL and (key, value) != ("link-mode", "symlink")
    }
