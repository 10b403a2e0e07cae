"""Read a lock: pinned requirements, a `pylock.toml`, or a project with a `uv.lock`."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

from msgspec.structs import replace

from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.pylock import parse_pylock, pins_of
from doctor.repair.locks.requirements import InvalidLock, parse_requirements, parse_versions
from doctor.repair.locks.uv import Uv, UvFailed
from doctor.snapshot.secrets import without_credentials
from doctor.text import decode, without_colors

MAX_BYTES, MOST_LINES, MOST_PINS = 16 << 20, 300_000, 10_000
# tomllib takes quadratic time and memory over the parts of a dotted key.
_LONG_KEY = r"(?m)^(?:[^=.#\n]*\.){100}"


def read_lock(path: str, uv: Uv, from_source: Collection[str] = ()) -> Lock:
    """Read the file or uv project that `--lock` names. It has to pin vLLM."""
    return _read(path, lambda text, file: _parse_any_format(text, file, uv, from_source))


def read_versions(path: str, uv: Uv) -> Lock:
    """Like `read_lock`, for a lock that is only judged. Its notes are the unpinned lines."""

    def parse(text: str, file: Path) -> Lock:
        if _is_pylock(text):
            return _parse_any_format(text, file, uv, re.findall(r'(?m)^name = "(.+)"', text))
        return parse_versions(exported(file, uv) if file.name == "uv.lock" else text)

    return _read(path, parse)


def exported(lock: Path, uv: Uv) -> str:
    """Return the pins of a `uv.lock` with all its extras and groups, unless they conflict."""
    command: tuple[str, ...] = ("export", "--format=requirements-txt", "--frozen", "--no-hashes")
    command += ("--no-emit-workspace", "--all-packages", f"--project={lock.parent}")
    try:
        return uv.ask(f"read {lock}", *command, "--all-extras", "--all-groups")
    except UvFailed:
        return uv.ask(f"read {lock}", *command)


def _read(path: str, parse: Callable[[str, Path], Lock]) -> Lock:
    if "://" in path and not os.path.exists(path):
        raise RepairError(f"{without_credentials(path)} is an address; --lock takes a file")
    file = Path(path, "uv.lock") if os.path.isdir(path) else Path(path)
    try:
        with open(file, "rb") as source:
            data = source.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InvalidLock(f"it is larger than {MAX_BYTES >> 20} MiB")
        text = _cleaned(decode(data))
        if "\0" in text:
            raise InvalidLock("it is not text")
        if text.count("\n") > MOST_LINES:
            raise InvalidLock(f"it is over the limit of {MOST_LINES:,} lines")
        lock = parse(text, file.absolute())
        if len(lock.pins) > MOST_PINS:
            raise InvalidLock(f"it is over the limit of {MOST_PINS:,} pins")
        if "vllm" not in lock.versions:
            raise InvalidLock("it pins no vLLM" if lock.pins else "it holds no pins")
    except OSError as error:
        raise RepairError(f"cannot read {file}: {error.strerror}") from None
    except InvalidLock as error:
        raise RepairError(without_credentials(f"cannot use {file} as a lock: {error}")) from None
    return lock if lock.about else replace(lock, about=f"the pins in {file.name}")


def _cleaned(text: str) -> str:
    """Undo what an editor, a web page or a terminal does to a text."""
    return without_colors(re.sub(r"\r\n?", "\n", text)).replace("\u00a0", " ")


def _is_pylock(text: str) -> bool:
    return bool(re.search(r"^lock-version *=", text, re.M))


def _parse_any_format(text: str, file: Path, uv: Uv, from_source: Collection[str]) -> Lock:
    if _is_pylock(text):
        if re.search(_LONG_KEY, text):
            raise InvalidLock("it is nested too deeply")
        return Lock(tuple(pin for p in parse_pylock(text, from_source) for pin in pins_of(p, file)))
    if file.name == "uv.lock":
        flags = ("--frozen", "--no-emit-workspace", "--no-dev", f"--project={file.parent}")
        text = uv.ask(f"read {file}", "export", "--format=requirements-txt", *flags)
    return parse_requirements(text, file.parent)
