"""Read a lock: pinned requirements, a `pylock.toml`, or a project with a `uv.lock`."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.pylock import parse_pylock, pins_of
from doctor.repair.locks.requirements import InvalidLock, parse_requirements
from doctor.repair.locks.uv import Uv
from doctor.snapshot.secrets import without_credentials
from doctor.text import decode, without_colors

MAX_BYTES, MOST_LINES, MOST_PINS = 16 << 20, 300_000, 10_000
# tomllib takes quadratic time and memory over the parts of a dotted key.
_LONG_KEY = r"(?m)^(?:[^=.#\n]*\.){100}"


def read_lock(path: str, uv: Uv) -> Lock:
    """Read the file or uv project that `--lock` names. It has to pin vLLM."""
    if "://" in path and not os.path.exists(path):
        raise RepairError(f"{without_credentials(path)} is an address; --lock takes a file")
    file = Path(path, "uv.lock") if os.path.isdir(path) else Path(path)
    try:
        with open(file, "rb") as source:
            data = source.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InvalidLock(f"it is larger than {MAX_BYTES >> 20} MiB")
        lock = _parse_any_format(_cleaned(decode(data)), file.absolute(), uv)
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


def _parse_any_format(text: str, file: Path, uv: Uv) -> Lock:
    if "\0" in text:
        raise InvalidLock("it is not text")
    if text.count("\n") > MOST_LINES:
        raise InvalidLock(f"it is over the limit of {MOST_LINES:,} lines")
    if re.search(r"^lock-version *=", text, re.M):
        if re.search(_LONG_KEY, text):
            raise InvalidLock("it is nested too deeply")
        return Lock(tuple(pin for p in parse_pylock(text) for pin in pins_of(p, file)))
    if file.name == "uv.lock":
        flags = ("--frozen", "--no-emit-workspace", "--no-dev", f"--project={file.parent}")
        text = uv.ask(f"read {file}", "export", "--format=requirements-txt", *flags)
    return parse_requirements(text, file.parent)
