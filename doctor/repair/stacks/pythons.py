"""Which Python a new venv gets."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from glob import escape, glob
from typing import NamedTuple

from msgspec import DecodeError, Struct, json

from doctor.analysis.packages import minor_of
from doctor.collect.environment.target import venv_settings
from doctor.data.cuda import RECOMMENDED_PYTHON
from doctor.repair.errors import RepairError
from doctor.repair.locks.uv import Uv, UvFailed
from doctor.snapshot.model import Snapshot


class Python(NamedTuple):
    """A Python's major and minor version, and its interpreter."""

    version: str
    path: str | None = None
    """None if uv is to fetch it."""


class _UvPython(Struct):
    version: str
    path: str | None
    implementation: str
    variant: str


def examined_python(snapshot: Snapshot) -> Python | None:
    """Return the examined Python. For a venv it is the base one, which runs none of its hooks."""
    interpreter = snapshot.interpreter.value
    if interpreter is None:
        return None
    version, path = minor_of(interpreter.version), interpreter.executable
    if interpreter.kind == "venv":
        home = venv_settings(interpreter.prefix).get("home")
        base = f"{home}/python{version}" if home else ""
        path = base if os.access(base, os.X_OK) else os.path.realpath(path)
    return Python(version, path if os.access(path, os.X_OK) else None)


class Pythons(NamedTuple):
    """Chooses among the examined Python, the others on this machine, and those uv can fetch."""

    uv: Uv
    examined: Python | None
    asked_for: str | None = None
    must_exist: bool = True
    """False when only a lock is made, which needs no interpreter."""

    def among(self, supported: Sequence[str], what: str) -> Iterator[Python]:
        """Yield the supported Pythons: the one in use, others on this machine, and one to fetch.

        `what` names the release or lock in an error.
        """
        if self.asked_for and self.asked_for not in supported:
            raise RepairError(f"{what} is for Python {', '.join(supported)}, not {self.asked_for}")
        left = [self.asked_for] if self.asked_for else sorted(supported, key=self._rank)
        if not left:
            raise RepairError(f"{what} supports no Python that vllm-doctor knows")
        if not self.must_exist:
            yield from map(Python, left)
            return
        for find in (self._already_known, self._installed):
            found = find()
            for version in [version for version in left if version in found]:
                left.remove(version)
                yield Python(version, found[version])
        yield from map(Python, left[:1])

    def _rank(self, version: str) -> tuple[bool, bool, int]:
        in_use = self.examined and version == self.examined.version
        return not in_use, version != RECOMMENDED_PYTHON, -int(version.partition(".")[2])

    def _already_known(self) -> dict[str, str]:
        """Return those known without a search, which takes a second with pyenv's shims."""
        own = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
        found = {"{}.{}".format(*sys.version_info): own}
        if self.examined and self.examined.path:
            found[self.examined.version] = self.examined.path
        return found

    def _installed(self) -> dict[str, str]:
        env = self.uv.sources.env
        # uv sees only those of pyenv's that are switched on.
        root = env.get("PYENV_ROOT") or f"{env.get('HOME', '')}/.pyenv"
        found = {
            name[1]: path
            for path in sorted(glob(f"{escape(root)}/versions/3.*/bin/python3.*"))
            if (name := re.search(r"/3\.[\d.]+/bin/python(3\.\d+)$", path))
        }
        with suppress(UvFailed, DecodeError):
            flags = ("--only-installed", "--output-format=json")
            listing = self.uv.ask("list the Pythons", "python", "list", *flags)
            for python in reversed(json.decode(listing, type=list[_UvPython])):
                usual = (python.implementation, python.variant) == ("cpython", "default")
                if python.path and usual and re.fullmatch(r"[\d.]+", python.version):
                    found[minor_of(python.version)] = python.path
        return found
