"""Build the one file: a zip application with the doctor and its dependencies for each Python.

shiv and pex would store whole wheels. Those of msgspec, tree-sitter and PyYAML alone come to
19 MB for these Pythons, and both tools keep what they unpack in the home folder.
"""

import io
import re
import sys
import tempfile
import zipapp
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from doctor.portable import main_script
from doctor.portable.main_script import BY_MACHINE, BY_PYTHON, SHARED
from doctor.portable.own_files import pinned_dependencies, source_files
from doctor.portable.strip import stripped
from doctor.repair.locks.lock import Lock, as_requirements
from doctor.repair.locks.uv import Uv

PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
MACHINES = ("x86_64", "aarch64")
# The other packages with extension modules also run without them.
_COMPILED = {"msgspec", "psutil", "tree-sitter", "tree-sitter-bash"}
# Only the commands that install packages, or parts that the doctor does not use, need these.
_UNUSED_PACKAGES = {
    "anyio", "click", "exceptiongroup", "fsspec", "hf-xet", "markdown-it-py", "mdurl", "py-rattler",
    "pygments", "shtab", "tomli-w", "tomlkit", "uv",
}  # fmt: skip
_UNUSED_FILES = re.compile(
    r"bin/|\.lock$|example\.py|huggingface_hub/(?:cli|inference)/|rich/_unicode_data/"
    r"|.*\.(?:c|h|pyi|pyx|pxd)$|.*-info/(?:RECORD|sboms/)"
)


def build(uv: Uv) -> bytes:
    """Return the file. uv fetches the pinned wheels, or takes them from its cache."""
    with tempfile.TemporaryDirectory() as scratch:
        files = {"__main__.py": Path(main_script.__file__).read_bytes()}
        files |= {SHARED + name: data for name, data in source_files()}
        files |= _dependencies(uv, Path(scratch))
        application = Path(scratch, "application")
        for name, data in files.items():
            (application / name).parent.mkdir(parents=True, exist_ok=True)
            (application / name).write_bytes(data)
        archive = io.BytesIO()
        zipapp.create_archive(application, archive, "/usr/bin/env python3", compressed=True)
    return archive.getvalue()


def _dependencies(uv: Uv, scratch: Path) -> dict[str, bytes]:
    pins = [pin for pin in pinned_dependencies().pins if pin.name not in _UNUSED_PACKAGES]

    def install(machine: str, python: str, *, compiled: bool) -> dict[str, bytes]:
        folder = scratch / f"{machine}-{python}-{compiled}"
        lock = Lock(tuple(pin for pin in pins if (pin.name in _COMPILED) == compiled))
        uv.ask(
            f"fetch the doctor's dependencies for Python {python} on {machine}",
            *("pip", "install", "--requirements=-", f"--target={folder}", *uv.sources.flags),
            *(f"--python={sys.executable}", f"--python-version={python}"),
            f"--python-platform={machine}-manylinux_2_28",
            *("--no-deps", "--require-hashes", "--only-binary=:all:", "--no-compile-bytecode"),
            stdin=as_requirements(lock),
        )
        return dict(_files_in(folder))

    # What is pinned for the oldest Python runs on the later ones.
    pure = install(MACHINES[0], PYTHONS[0], compiled=False)
    files = {SHARED + name: data for name, data in pure.items() if not name.endswith(".so")}
    platforms = list(product(MACHINES, PYTHONS))
    with ThreadPoolExecutor(4) as pool:
        compiled = pool.map(lambda platform: install(*platform, compiled=True), platforms)
        return files | _each_once(dict(zip(platforms, compiled, strict=True)))


def _files_in(folder: Path) -> Iterator[tuple[str, bytes]]:
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and not _UNUSED_FILES.match(name):
            data = path.read_bytes()
            yield name, stripped(data) if name.endswith(".so") else data


def _each_once(installs: dict[tuple[str, str], dict[str, bytes]]) -> dict[str, bytes]:
    """Store a file in the widest part of the archive whose Pythons all have the same one."""
    files = {}
    for (machine, python), install in installs.items():
        for name, data in install.items():
            differing = {other for (other, _), its in installs.items() if its.get(name) != data}
            part = BY_PYTHON if machine in differing else BY_MACHINE if differing else SHARED
            files[part.format(machine=machine, python=python) + name] = data
    return files
