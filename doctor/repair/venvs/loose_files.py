"""What people put into a venv by hand: a `.pth` file, `pip.conf`, a script, a checkout."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from doctor.collect.runtime.venv_variables import MODULE
from doctor.files import read_text
from doctor.repair.venvs.files import copy_or_link
from doctor.snapshot.packages import normalized

SAVED_LOCK = "vllm-doctor-lock.txt"
_STANDARD = re.compile(
    rf"pyvenv\.cfg|CACHEDIR\.TAG|\.gitignore|\.lock|{SAVED_LOCK}|lib64|lib/python[\d.]+t?"
    r"|include/python[\d.]+|bin/(?:python[\d.]*|\U0001d70bthon|(?:de)?[aA]ctivate.*|pydoc\.bat)"
    r"|(?:.*/)?__pycache__"
)
_STANDARD_IN_SITE = re.compile(
    rf"__pycache__|_virtualenv\..*|{MODULE}\..*|~.*|.*\.(?:dist-info|set-aside|partial)"
)


def find_loose_files(venv: Path, site: Path | None, replaced: Collection[str]) -> list[str]:
    """Return the paths that no RECORD lists, relative to `venv`.

    Those that belong to a `replaced` package, such as its `.egg-info`, are left out.
    """
    inside: set[str] = set()
    outside: set[str] = set()
    for record in site.glob("*.dist-info/RECORD") if site else ():
        text = read_text(str(record))
        inside.update(re.findall(r'(?m)^"?([^/,\n]+)', text))
        above = re.findall(r"(?m)^\.\./[^,\n]+", text) if "../" in text else ()
        outside.update(os.path.normpath(record.resolve().parents[1] / path) for path in above)
    in_site = [
        str(path.relative_to(venv))
        for path in (sorted(site.resolve().iterdir()) if site else ())
        if path.name not in inside and not _STANDARD_IN_SITE.fullmatch(path.name)
        if normalized(re.split(r"-\d|\.egg-", path.name)[0]) not in replaced
        if path.is_relative_to(venv) and not _is_leftover_folder(path)
    ]
    return [*_unlisted(venv, venv, outside), *in_site]


def _is_leftover_folder(path: Path) -> bool:
    """Wheels bring empty folders that no RECORD lists, and uninstalling leaves bytecode."""
    files = (name for _, _, names in os.walk(path) for name in names)
    return path.is_dir() and all(name.endswith(".pyc") for name in files)


def _unlisted(venv: Path, folder: Path, listed: set[str]) -> Iterator[str]:
    for path in sorted(folder.iterdir()):
        name = str(path.relative_to(venv))
        if _STANDARD.fullmatch(name) or str(path) in listed:
            continue
        shared = name in ("bin", "include", "lib") or any(p.startswith(f"{path}/") for p in listed)
        if path.is_dir() and not path.is_symlink() and (shared or _is_leftover_folder(path)):
            yield from _unlisted(venv, path, listed)
        else:
            yield name


def copy_loose_files(venv: Path, names: Collection[str], site: Path) -> None:
    """Copy these paths into the venv that holds `site`, without overwriting anything there."""
    for name in names:
        in_site = re.fullmatch(r"lib/python[^/]+/site-packages/(.+)", name)
        _merge(venv / name, site / in_site[1] if in_site else site.parents[2] / name, not in_site)


def _merge(source: Path, destination: Path, recursive: bool) -> None:
    if not os.path.lexists(destination):
        copy_or_link(source, destination)
    elif recursive and source.is_dir() and destination.is_dir():
        for child in source.iterdir():
            _merge(child, destination / child.name, True)
