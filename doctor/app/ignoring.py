"""The ids to ignore, from `--ignore` and the nearest `[tool.vllm-doctor]` in a `pyproject.toml`."""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches

from msgspec import DecodeError, Struct, ValidationError, convert, toml

from doctor.app.options import IgnoreOptions, Progress
from doctor.collect.runtime.context import Context
from doctor.engine.areas import AREAS, OF_A_PLAIN_CHECK, causes_in
from doctor.errors import DoctorError
from doctor.files import read_bytes
from doctor.findings import Cause
from doctor.text import decode

_MAX_BYTES = 1 << 20
# As a table's name or a key. A file without it is not parsed, and so may be broken.
_AS_A_KEY = r"""(?m)^[^#\n]*\bvllm[-_]doctor["']?[ \t]*(?:\.|=(?!=)|\][ \t]*(?:#.*|\r)?$)"""


class _Config(Struct, frozen=True, forbid_unknown_fields=True):
    ignore: tuple[str, ...] = ()


def ignored_ids(options: IgnoreOptions, progress: Progress) -> list[str]:
    """Return the ids of the findings to leave out. Raises `DoctorError` for an unknown id."""
    ids = [find_cause(name.strip()).id for names in options.ignore for name in names.split(",")]
    if options.no_config or not (found := _find_config()):
        return ids
    path, config = found
    try:
        configured = [find_cause(name).id for name in config.ignore]
    except DoctorError as error:
        raise DoctorError(f"{path}: {error}") from None
    if configured:
        # Nothing on the command line shows that a finding may be hidden.
        progress.say(f"Ignoring {', '.join(configured)}, as {path} says.")
    return ids + configured


def find_cause(name: str) -> Cause:
    """Return the cause whose id is `name`, or raise a `DoctorError` that suggests one."""
    for areas in (OF_A_PLAIN_CHECK, AREAS):
        if name in (causes := {cause.id: cause for cause in causes_in(*areas)}):
            return causes[name]
    near = get_close_matches(name, causes, n=1)
    hint = f"did you mean {near[0]}?" if near else "`vllm-doctor rules` lists them"
    raise DoctorError(f"there is no rule {name!r}; {hint}")


def _find_config() -> tuple[str, _Config] | None:
    for path in _candidates(Context.current().cwd):
        try:
            data = read_bytes(path, _MAX_BYTES + 1)
        except OSError:
            continue
        # Most such files do not name us, and are not worth importing the decoder for.
        names_us = re.search(rb"vllm[-_]doctor", data.replace(b"\0", b""))
        if names_us and re.search(_AS_A_KEY, text := decode(data)):
            if len(data) > _MAX_BYTES:
                raise DoctorError(f"cannot read {path}: it is larger than {_MAX_BYTES >> 20} MiB")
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


def _parse(path: str, text: str) -> _Config | None:
    try:
        tools = toml.decode(text).get("tool")
        tools = tools if isinstance(tools, dict) else {}
        table = tools.get("vllm-doctor", tools.get("vllm_doctor"))
        return None if table is None else convert(table, _Config)
    except RecursionError:
        problem = "it is nested too deeply"
    except ValidationError as error:
        problem = f'[tool.vllm-doctor] takes only ignore = ["ID", ...] ({error})'
    except DecodeError as error:
        problem = str(error)
    raise DoctorError(f"cannot read {path}: {problem}; --no-config passes it over")
