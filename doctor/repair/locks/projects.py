"""A lock as a uv project, or as a `pylock.toml`. Both name files, so the index is asked."""

import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import toml

from doctor.repair.errors import NoLockedWheel, RepairError
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.sources import Sources, split_index_name
from doctor.repair.locks.uv import Uv
from doctor.snapshot.secrets import without_credentials, without_logins

PROJECT_FILES = ("pyproject.toml", "uv.lock")
PROJECT_NAME = "vllm-stack"


def as_project(lock: Lock, uv: Uv, python: str) -> dict[str, str]:
    """Return the texts of `pyproject.toml` and `uv.lock`. The lock has to be for `python`."""
    # uv takes all files of a version from one index, and an extra one often has only a few.
    if plain := uv.sources.without_extras:
        with suppress(RepairError):
            return as_project(lock, Uv(plain), python)
    with tempfile.TemporaryDirectory() as folder:
        project, locked = (Path(folder, name) for name in PROJECT_FILES)
        text = toml.encode(_project(lock, uv.sources)).decode()
        project.write_text(text, encoding="utf-8")
        uv.ask("lock the project", "lock", f"--project={folder}", f"--python={python}")
        pruned = _only_locked_files(locked.read_text(encoding="utf-8"), lock)
    return {project.name: without_logins(text), locked.name: without_logins(pruned)}


def as_pylock(lock: Lock, uv: Uv, python: str) -> str:
    """Return the text of a `pylock.toml`, which uv exports from the project."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in as_project(lock, uv, python).items():
            Path(folder, name).write_text(text, encoding="utf-8")
        flags = ("--frozen", "--no-header", f"--project={folder}", f"--python={python}")
        text = uv.ask("write a pylock.toml", "export", "--format=pylock.toml", *flags)
    return f"# Written by vllm-doctor lock\n{text}"


def _project(lock: Lock, sources: Sources) -> dict[str, Any]:
    minors = [int(python.partition(".")[2]) for python in lock.pythons]
    platform = (
        f"sys_platform == 'linux' and platform_machine == '{lock.machine}' and "
        "implementation_name == 'cpython' and platform_python_implementation == 'CPython'"
    )
    settings = _indexes(sources)
    settings |= {"no-binary-package": lock.from_source} if lock.from_source else {}
    return {
        "project": {
            "name": PROJECT_NAME,
            "version": "0",
            "description": without_credentials(lock.about),
            "requires-python": f">=3.{min(minors)},<3.{max(minors) + 1}",
            "dependencies": [pin.line(strictly=True) for pin in lock.pins],
        },
        "tool": {"uv": {"package": False, "environments": [platform], **settings}},
    }


def _indexes(sources: Sources) -> dict[str, Any]:
    """`uv sync --locked` refuses a lock that was made with other indexes than it has itself."""
    env, settings = sources.env, dict(sources.settings)
    default = env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL")
    extras = f"{env.get('UV_INDEX', '')} {env.get('UV_EXTRA_INDEX_URL', '')}".split()
    given = [_index(address) for address in extras]
    given += [{**_index(default), "default": True}] if default else []
    settings["index"] = given or settings.get("index")
    settings["index-strategy"] = env.get("UV_INDEX_STRATEGY")
    settings["find-links"] = [*sources.find_links, *settings.get("find-links", ())]
    settings["no-index"] = sources.no_index or settings.get("no-index")
    return {key: value for key, value in settings.items() if value}


def _index(address: str) -> dict[str, Any]:
    name, url = split_index_name(address)
    return {"name": name, "url": url} if name else {"url": url}


def _only_locked_files(text: str, lock: Lock) -> str:
    """uv lists every file of a version, one to a line. A file uploaded later is not the lock's."""
    hashes = {digest for pin in lock.pins for digest in pin.hashes}
    versions = {(pin.name, pin.version) for pin in lock.pins}

    def pruned(block: str) -> str:
        named = re.match(r'name = "(.+)"\nversion = "(.+)"', block)
        if not named or (named[1], named[2]) not in versions:
            return block
        if named[1] in lock.from_source:
            return block
        kept = []
        for line in block.splitlines(keepends=True):
            digest = re.search(r'hash = "(.+?)"', line)
            if not line.startswith("sdist = ") and (not digest or digest[1] in hashes):
                kept.append(line)
        if not re.search(r"wheels = \[\n +\{", block := "".join(kept)):
            raise NoLockedWheel(named[1], named[2])
        return block

    return "[[package]]\n".join(map(pruned, text.split("[[package]]\n")))
