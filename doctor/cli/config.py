"""The `[tool.vllm-doctor]` table of the nearest `pyproject.toml` that has one."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from msgspec import DecodeError, Struct, ValidationError, convert, toml

from doctor.cli.errors import Refusal
from doctor.collect.runtime.context import Context
from doctor.files import read_bytes
from doctor.text import decode

_MAX_BYTES = 1 << 20
# As a table's name or a key. A file without it is not parsed, and so may be broken.
_AS_A_KEY = r"""(?m)^[^#\n]*\bvllm-doctor["']?[ \t]*(?:\.|=(?!=)|\][ \t]*(?:#.*|\r)?$)"""


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    ignore: tuple[str, ...] = ()


def find_config() -> tuple[str, Config] | None:
    """Its path, and what it says."""
    for path in _candidates(Context.current().cwd):
        try:
            data = read_bytes(path, _MAX_BYTES + 1)
        except OSError:
            continue
        if "vllm-doctor" in (text := decode(data)) and re.search(_AS_A_KEY, text):
            if len(data) > _MAX_BYTES:
                raise Refusal(f"cannot read {path}: it is larger than {_MAX_BYTES >> 20} MiB")
            if config := _parse(path, text):
                return path, config
    return None


def _candidates(folder: str) -> Iterator[str]:
    """Upwards, as far as the top of a repository."""
    while True:
        yield os.path.join(folder, "pyproject.toml")
        if folder == (parent := os.path.dirname(folder)) or os.path.exists(f"{folder}/.git"):
            return
        folder = parent


def _parse(path: str, text: str) -> Config | None:
    try:
        tools = toml.decode(text).get("tool")
        table = tools.get("vllm-doctor") if isinstance(tools, dict) else None
        return None if table is None else convert(table, Config)
    except RecursionError:
        problem = "it is nested too deeply"
    except ValidationError as error:
        problem = f'[tool.vllm-doctor] takes only ignore = ["ID", ...] ({error})'
    except DecodeError as error:
        problem = str(error)
    raise Refusal(f"cannot read {path}: {problem}; --no-config passes it over")
