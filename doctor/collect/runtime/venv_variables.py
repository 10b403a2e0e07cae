"""Lay the variables that `fix` mended for a venv over the launch's, without running its hook."""

from __future__ import annotations

import os
import re
from typing import Any

from doctor.collect.runtime.context import Context
from doctor.files import list_folder, read_text

MODULE = "vllm_doctor_variables"
EnvOverride = dict[str, Any]
"""See `variables_script.py`, a copy of which is the hook."""


def site_folders(venv: str) -> list[str]:
    names = (name for name in list_folder(f"{venv}/lib") if name.startswith("python"))
    return [site for name in names if os.path.isdir(site := f"{venv}/lib/{name}/site-packages")]


def read_hook(site: str | os.PathLike[str]) -> str | None:
    return read_text(f"{site}/{MODULE}.py") if os.path.isfile(f"{site}/{MODULE}.pth") else None


def read_mends(venv: str) -> list[EnvOverride]:
    for site in site_folders(venv):
        if (hook := read_hook(site)) is not None:
            return _parse_mends(hook)
    return []


def _parse_mends(hook: str) -> list[EnvOverride]:
    import ast

    found = re.search(r"^MENDS\b[^=\n]*= *(\[.*?^\])", hook, re.M | re.S)
    try:
        mends = ast.literal_eval(found[1]) if found else []
    except (SyntaxError, ValueError, TypeError, RecursionError):
        # Python cannot import it either.
        return []
    return [mend for mend in mends if isinstance(mend, dict)]


def with_mends(context: Context, mends: list[EnvOverride]) -> Context:
    if not mends:
        return context
    from doctor.collect.runtime.variables_script import changes

    try:
        changed = changes(mends, context.env)
    except (KeyError, TypeError):
        return context
    env = {name: value for name, value in {**context.env, **changed}.items() if value is not None}
    return context._replace(env=env, mended=tuple(dict.fromkeys([*context.mended, *changed])))
