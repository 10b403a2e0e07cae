"""Read settings files, merge uv's as uv does, and drop the keys that would spoil a lock or venv.

Source: "Configuration files" in uv's manual. Each harmful key was tried on uv 0.13.15.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from doctor.repair.errors import RepairError
from doctor.text import decode

Table = dict[str, Any]

MAX_BYTES = 16 << 20
_HARMFUL = {
    "constraint-dependencies",
    "exclude-dependencies",
    "override-dependencies",
    "no-binary",
    "no-deps",
    "no-emit-package",
    "prefix",
    "prerelease",
    "resolution",
    "target",
}
# Only a pyproject.toml may hold these.
_PROJECT_ONLY = {
    "build-backend",
    "conflicts",
    "default-groups",
    "dependency-groups",
    "dev-dependencies",
    "environments",
    "managed",
    "package",
    "required-environments",
    "sources",
    "workspace",
}
_PATH_KEYS = {"cache-dir", "extra-index-url", "find-links", "index", "index-url", "pip", "url"}


def read_settings(path: Path) -> str:
    """Read a file that the user named, which may be a pipe or have no end. Raises `OSError`."""
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise RepairError(f"{path} is larger than the {MAX_BYTES >> 20} MiB limit")
    return decode(data)


def merge_tables(tables: Sequence[Table]) -> Table:
    """The first value of a key counts, except that lists are joined and tables merged."""
    whole: Table = {}
    for table in tables:
        for key, value in table.items():
            earlier = whole.get(key)
            whole.setdefault(key, value)
            if isinstance(earlier, list) and isinstance(value, list):
                whole[key] = earlier + value
            elif isinstance(earlier, dict) and isinstance(value, dict):
                whole[key] = merge_tables([earlier, value])
    return whole


def with_absolute_paths(value: Any, folder: Path) -> Any:
    """Make the paths in a settings file absolute. A relative one starts at the file's `folder`."""
    if isinstance(value, dict):
        return value | {k: with_absolute_paths(value[k], folder) for k in _PATH_KEYS & value.keys()}
    if isinstance(value, list):
        return [with_absolute_paths(item, folder) for item in value]
    return str(folder / value) if isinstance(value, str) and "://" not in value else value


def replacement_settings(settings: Table) -> Table | None:
    """Return the settings to give uv in place of its files, or None if those do no harm.

    Flags cannot do this job, because most of the harmful settings have no flag that negates them.
    """
    harmless = _without_harmful(settings)
    if harmless == settings:
        return None
    return {key: value for key, value in harmless.items() if key not in _PROJECT_ONLY}


def _without_harmful(table: Mapping[str, Any]) -> Table:
    return {
        key: _without_harmful(value) if key == "pip" and isinstance(value, dict) else value
        for key, value in table.items()
        if key not in _HARMFUL and (key, value) != ("link-mode", "symlink")
    }
