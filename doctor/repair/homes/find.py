"""Find the files that an environment is installed from."""

import re
from contextlib import suppress
from pathlib import Path

from doctor.collect.runtime.context import Context
from doctor.files import read_bytes
from doctor.repair.homes.other_tools import OtherProject
from doctor.text import decode

_LOCKS = {"poetry.lock": "Poetry", "pdm.lock": "PDM"}
_NAMES_VLLM = re.compile(r"(?im)^\s*vllm\s*(?:[\[=<>~!@;#]|$)")


def uv_project_of(venv: Path, context: Context) -> Path | None:
    """Return the folder of the uv project that syncs this venv."""
    name = context.env.get("UV_PROJECT_ENVIRONMENT") or ".venv"
    cwd = Path(context.cwd)
    for folder in (venv.parent, cwd, *cwd.parents):
        if (folder / name).resolve() == venv and (folder / "uv.lock").is_file():
            return folder if (folder / "pyproject.toml").is_file() else None
    return None


def other_project_of(environment: Path, context: Context) -> OtherProject | None:
    if environment.parts[-3:-1] == (".pixi", "envs"):
        return OtherProject("pixi", environment.parents[2])
    cwd = Path(context.cwd)
    for lock, tool in _LOCKS.items():
        # Each may keep its venvs in a folder of its own: pypoetry/virtualenvs, or pdm/venvs.
        is_central = environment.parent.parent.name.endswith(tool.lower())
        beside = [environment.parent] if environment.name == ".venv" else []
        for folder in (cwd, *cwd.parents) if is_central else beside:
            if (folder / lock).is_file():
                return OtherProject(tool, folder)
    return None


def requirements_beside(venv: Path) -> list[Path]:
    """Return the files beside a venv that name vLLM, and any constraints that go with them."""
    found = [*venv.parent.glob("requirements*.txt"), *venv.parent.glob("requirements/*.txt")]
    constraints = sorted(venv.parent.glob("constraints*.txt"))
    naming = [path for path in (*sorted(found), *constraints) if _names_vllm(path)]
    return list(dict.fromkeys([*naming, *constraints])) if naming else []


def _names_vllm(path: Path) -> bool:
    with suppress(OSError):
        return bool(_NAMES_VLLM.search(decode(read_bytes(str(path), 1 << 20))))
    return False
