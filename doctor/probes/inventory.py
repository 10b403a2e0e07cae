"""Which files belong to which distribution."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from doctor.probes import record
from doctor.probes.files import read_bytes, read_text
from doctor.snapshot.packages import Distribution, in_use

_MANY_SHARED_OBJECTS = 16


class Inventory:
    """Holds the files of the distributions that `read` has been given."""

    def __init__(self, distributions: tuple[Distribution, ...]) -> None:
        self.distributions = in_use(distributions)
        self.shared_objects: dict[str, dict[str, int | None]] = {}
        """For each distribution, its shared objects and their recorded sizes."""
        self.top_level_modules: dict[str, list[str]] = {}
        self.large_and_unrelated: set[str] = set()
        """Those with many shared objects and no mention of torch: SciPy, pandas and their like."""
        self._owners: dict[str, str] = {}

    def read(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.distributions and name not in self.shared_objects:
                self._add(self.distributions[name])
        self._owners = {path: name for name, paths in self.shared_objects.items() for path in paths}

    def _add(self, distribution: Distribution) -> None:
        name, root, listing = distribution.name, distribution.location, read_record(distribution)
        self.top_level_modules[name] = [f"{root}/{p}" for p in record.top_level_modules(listing)]
        libraries = self.shared_objects[name] = {
            os.path.normpath(os.path.join(root, path)): size
            for path, size in record.shared_objects(listing)
        }
        large = len(libraries) > _MANY_SHARED_OBJECTS
        if large and b"torch" not in listing and "torch" not in " ".join(distribution.requires):
            self.large_and_unrelated.add(name)
        if distribution.origin == "editable" or not listing:
            for package in _package_folders(distribution):
                libraries.update(dict.fromkeys(shared_objects_under(package)))

    def owner(self, path: str) -> str | None:
        return self._owners.get(os.path.normpath(path))


def read_record(distribution: Distribution) -> bytes:
    try:
        return read_bytes(f"{distribution.metadata_path}/RECORD")
    except OSError:
        return b""


def shared_objects_under(folder: str) -> Iterator[str]:
    for parent, children, names in os.walk(folder):
        children[:] = sorted(c for c in children if not c.startswith((".", "__pycache__")))
        yield from (f"{parent}/{name}" for name in sorted(names) if name.endswith(".so"))


def _package_folders(distribution: Distribution) -> list[str]:
    """Where to look when no RECORD lists the files: editable installs and eggs."""
    root = distribution.location
    if root.endswith(".egg"):
        return [root]
    names = read_text(f"{distribution.metadata_path}/top_level.txt").split()
    names = [name for name in names if name.isidentifier()] or [distribution.name.replace("-", "_")]
    if distribution.origin == "editable" and distribution.source:
        return [f"{distribution.source}{src}/{name}" for name in names for src in ("", "/src")]
    return [f"{root}/{name}" for name in names]
