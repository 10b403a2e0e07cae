"""Copy an installed package into another venv as it is: nothing is fetched, built or run."""

import csv
import filecmp
import os
import re
from pathlib import Path

from doctor.files import read_text
from doctor.repair.venvs.files import copy_or_link, replace_file
from doctor.repair.venvs.scripts import update_record, with_shebang
from doctor.snapshot.packages import Distribution

_STRAY_FILES = 3
"""Careless wheels share a few, such as `tests/__init__.py`, and work all the same."""


def can_copy(distribution: Distribution, from_python: str | None, to_python: str) -> bool:
    """Tell whether a package's files can be copied, and would work on the other Python version."""
    path = distribution.metadata_path
    if distribution.is_the_systems or distribution.unreadable:
        return False
    if not os.path.isfile(f"{path}/RECORD"):
        return False
    if from_python == to_python:
        return True
    tags = re.findall(r"^Tag: *(\w+?)(\d*)-(\w+)-", read_text(f"{path}/WHEEL"), re.M)
    return any(
        abi in ("abi3", "none") and (kind == "py" or int(number or 0) <= _number(to_python))
        for kind, number, abi in tags
    )


def _number(python: str) -> int:
    return int(python.replace(".", ""))


def copy_package(distribution: Distribution, site: Path, venv: Path) -> str | None:
    """Copy a package into `site`, or return the reason why not. `venv` is the final path."""
    built = site.parents[2]
    pairs = _destinations(distribution, site)
    taken = [(old, new) for old, new in pairs if os.path.lexists(new)]
    clashes = [new for old, new in taken if not (new.is_file() and filecmp.cmp(old, new, False))]
    if len(clashes) > _STRAY_FILES or any(".so" in new.suffixes for new in clashes):
        return f"it would overwrite another package's {clashes[0].relative_to(site.parent)}"
    scripts = {}
    for old, new in pairs:
        if not os.path.lexists(new):
            copy_or_link(old, new)
            if new.parent == built / "bin" and not new.is_symlink():
                scripts[new.name] = with_shebang(new.read_bytes(), venv)
                replace_file(new, scripts[new.name])
    update_record(site / Path(distribution.metadata_path).name / "RECORD", scripts)
    return None


def _destinations(distribution: Distribution, site: Path) -> list[tuple[Path, Path]]:
    """Pair each of a package's files with its destination."""
    built, pairs = site.parents[2], {}
    text = read_text(f"{distribution.metadata_path}/RECORD")
    own = f"{Path(distribution.metadata_path).name}/RECORD"
    for name in [own, *(row[0] for row in csv.reader(text.splitlines()) if row)]:
        old = Path(os.path.normpath(os.path.join(distribution.location, name)))
        new = Path(os.path.normpath(site / os.path.relpath(old, distribution.location)))
        if new.is_relative_to(built) and old.is_file() and "__pycache__" not in old.parts[-2:]:
            pairs[old] = new
    return list(pairs.items())
