"""The locks that come with the doctor."""

from functools import cache
from pathlib import Path

import doctor
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.requirements import parse_requirements

_PACKAGE = Path(doctor.__file__).parent


def shipped_names() -> list[str]:
    """Return the targets' names, and names such as `vllm-0.19.1` for the newer releases."""
    return sorted(path.stem for path in _folder().glob("*.txt"))


@cache
def shipped_lock(name: str) -> Lock:
    return parse_requirements((_folder() / f"{name}.txt").read_text(), _folder())


def _folder() -> Path:
    """A wheel has them inside the package, and a checkout beside it."""
    return next(f for f in (_PACKAGE / "lockfiles", _PACKAGE.parent / "lockfiles") if f.is_dir())
