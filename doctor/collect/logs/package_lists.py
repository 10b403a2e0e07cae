"""Installed packages, as `pip list`, `pip freeze`, `pip show`, uv and `conda list` give them.

torch                 2.6.0+cu124
[pip3] torch==2.6.0
vllm                  0.8.5            pypi_0    pypi
Successfully installed torch-2.6.0 vllm-0.8.5
"""

import re
from collections.abc import Iterator, Sequence

from doctor.collect.logs.prefixes import Line
from doctor.snapshot.packages import Distribution, normalized

_NAME, _VERSION = r"[A-Za-z][\w.-]{0,60}", r"\d{1,4}\.\d[\w.+!]{0,60}"
_ROW = re.compile(
    rf"(?:[+~] )?(?P<name>{_NAME})(?:==|\s+)(?P<version>{_VERSION})"
    r"(?:\s+(?P<folder>/\S+)|\s+(?P<build>[\w.+]*\d\w*)(?:\s+[\w./:-]+)?)?$"
)
_SHOWN = rf"Name: ({_NAME})\s+Version: ({_VERSION})"
# One of these tells a list of packages from any other column of words and numbers.
_WELL_KNOWN = {"vllm", "torch", "transformers", "numpy", "triton", "pip"}


def read_packages(lines: Sequence[Line], text: str) -> dict[str, Distribution]:
    """Return the packages that a paste lists, by name. `text` is the `lines` joined."""
    # collect_env asks the conda on PATH, which may describe another environment.
    has_pip = any(line.source.endswith(("pip3", "pip")) for line in lines)
    wanted = (line for line in lines if not (has_pip and line.source.endswith("conda")))
    found = [package for line in wanted for package in _in(line.text.strip())]
    found += [Distribution(normalized(n), version) for n, version in re.findall(_SHOWN, text)]
    packages = {package.name: package for package in found}
    return packages if _WELL_KNOWN & packages.keys() else {}


def _in(text: str) -> Iterator[Distribution]:
    if text.startswith("Successfully installed "):
        pairs = re.findall(rf" ({_NAME}?)-({_VERSION})(?!\S)", text)
    elif row := _ROW.match(text):
        name = "torch" if row["name"] == "pytorch" else normalized(row["name"])
        from_conda = row["build"] and not row["build"].startswith(("pypi", "dev"))
        yield Distribution(
            name,
            row["version"],
            installer="conda" if from_conda and "pypi" not in text else None,
            origin="editable" if row["folder"] else "index",
            source=row["folder"],
        )
        return
    else:
        pairs = re.findall(rf"\[pip3?\] ({_NAME})==({_VERSION})", text) if "[pip" in text else []
    yield from (Distribution(normalized(name), version) for name, version in pairs)
