"""Installed distributions, from their metadata.

Only the header lines that matter are read: `importlib.metadata` would parse every README too.
Formats: the core metadata and direct URL specifications at packaging.python.org.
"""

import os
import re
from typing import Any

from msgspec import DecodeError, json
from msgspec.structs import replace

from doctor.files import is_absence, list_folder, read_bytes, read_text
from doctor.process.child import describe
from doctor.snapshot.packages import Distribution, normalized
from doctor.snapshot.python import Interpreter
from doctor.snapshot.secrets import without_credentials

_VALUE = r":[ \t]*(.*(?:\n[ \t].*)*)"
_FIELD = re.compile(rf"\n(name|version|requires-python){_VALUE}", re.I)
_REQUIREMENT = re.compile(rf"\nrequires-dist{_VALUE}", re.I)


def read_distributions(interpreter: Interpreter) -> tuple[Distribution, ...]:
    """Return every distribution on the import path, in the order of that path."""
    found = []
    # Fedora's venvs list one folder twice, as lib and lib64.
    for folder in {os.path.realpath(path): path for path in interpreter.import_path}.values():
        for name in list_folder(folder):
            if name.endswith((".dist-info", ".egg-info")) or name == "EGG-INFO":
                found.append(_read(f"{folder}/{name}"))
    return tuple(found)


def _read(path: str) -> Distribution:
    try:
        return _read_metadata(path)
    except OSError as error:
        return replace(_unreadable(path, describe(error)), read_failed=True)


def _read_metadata(path: str) -> Distribution:
    is_wheel = path.endswith(".dist-info")
    file = f"{path}/METADATA" if is_wheel else f"{path}/PKG-INFO" if os.path.isdir(path) else path
    try:
        header = _header(read_bytes(file))
    except OSError as error:
        if not is_absence(error):
            raise
        return _unreadable(path, f"{os.path.basename(file)}: {error.strerror}")
    fields = {k.lower(): v.replace("\n", "").strip() for k, v in _FIELD.findall(header)[::-1]}
    if not (fields.get("name") and fields.get("version")):
        return _unreadable(path, f"{os.path.basename(file)} gives no name and version")
    requires = [line.replace("\n", "").strip() for line in _REQUIREMENT.findall(header)]
    requires = requires or ([] if is_wheel else _egg_requirements(path))
    return Distribution(
        name=normalized(fields["name"]),
        version=fields["version"],
        metadata_path=path,
        requires=tuple(map(without_credentials, requires)),
        requires_python=fields.get("requires-python"),
        installer=read_text(f"{path}/INSTALLER").strip() or None,
        **_origin(path),
    )


def _header(data: bytes) -> str:
    """Return the header of the metadata, with a line break before each field."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    end = data.find(b"\n\n")
    return "\n" + (data if end < 0 else data[:end]).decode(errors="replace")


def _unreadable(path: str, reason: str) -> Distribution:
    name, _, rest = os.path.splitext(os.path.basename(path))[0].partition("-")
    return Distribution(normalized(name), rest.partition("-")[0], path, unreadable=reason)


def _egg_requirements(path: str) -> list[str]:
    # `importlib.metadata` would take a file that it may not read for an empty one.
    if not read_text(f"{path}/requires.txt"):
        return []
    from importlib.metadata import PathDistribution
    from pathlib import Path

    try:
        return PathDistribution(Path(path)).requires or []
    except ValueError:
        return []


def _origin(path: str) -> dict[str, Any]:
    folder = os.path.dirname(path)
    if path.endswith(".egg-info") and not folder.endswith(("site-packages", "dist-packages")):
        return {"origin": "editable", "source": folder}
    if not (text := read_text(f"{path}/direct_url.json")):
        return {}
    from urllib.parse import unquote_to_bytes, urlsplit

    try:
        record = json.decode(text)
        url = urlsplit(record["url"])
        editable = record.get("dir_info", {}).get("editable")
    except (DecodeError, KeyError, TypeError, ValueError, AttributeError):
        return {"origin": "url"}
    if url.scheme == "file":
        folder = os.fsdecode(unquote_to_bytes(url.path))
        return {"origin": "editable" if editable else "local", "source": folder}
    source = without_credentials(record["url"])
    if isinstance(vcs := record.get("vcs_info"), dict):
        source = f"{vcs.get('vcs')}+{source}@{vcs.get('commit_id')}"
    return {"origin": "url", "source": source}
