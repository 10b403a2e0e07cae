"""Which files belong to which distribution."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from doctor.collect.environment import record
from doctor.files import if_present, read_bytes, read_text, walk
from doctor.process.child import describe
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.packages import Distribution, in_use

_MANY_SHARED_OBJECTS = 16


class Contents(Struct, frozen=True):
    """The files of one distribution that the probes look at."""

    shared_objects: dict[str, int | None]
    """With their recorded sizes."""
    top_level_modules: list[str]
    large_and_unrelated: bool
    """It has many shared objects and no mention of torch, like SciPy and pandas."""
    failure: str | None = None
    """Why its files could not be listed."""


class Inventory:
    """The distributions in use, by name, and which of them owns each shared object."""

    def __init__(
        self, distributions: tuple[Distribution, ...], contents: dict[str, Contents]
    ) -> None:
        self.distributions = in_use(distributions)
        self.shared_objects = {name: found.shared_objects for name, found in contents.items()}
        self._contents = contents

    def contents(self, name: str) -> Contents:
        """Raises `NotKnown` if the distribution's files could not be listed."""
        contents = self._contents.get(name) or Contents({}, [], False)
        if contents.failure:
            raise NotKnown(contents.failure, failed=True)
        return contents

    def owner(self, path: str) -> str | None:
        return self._owners.get(os.path.normpath(path))

    @cached_property
    def _owners(self) -> dict[str, str]:
        return {path: name for name, paths in self.shared_objects.items() for path in paths}


def read_contents(distributions: tuple[Distribution, ...]) -> dict[str, Contents]:
    """Return the contents of each distribution in use, by its name."""
    return {name: _contents(found) for name, found in in_use(distributions).items()}


def _contents(distribution: Distribution) -> Contents:
    try:
        return _listed(distribution)
    except OSError as error:
        return Contents({}, [], False, describe(error))


def _listed(distribution: Distribution) -> Contents:
    root, listing = distribution.location, read_record(distribution)
    libraries = {
        os.path.normpath(os.path.join(root, path)): size
        for path, size in record.shared_objects(listing)
    }
    unrelated = (
        len(libraries) > _MANY_SHARED_OBJECTS
        and b"torch" not in listing
        and "torch" not in " ".join(distribution.requires)
    )
    if distribution.origin == "editable" or not listing:
        for package in package_folders(distribution):
            libraries.update(dict.fromkeys(shared_objects_under(package)))
    modules = [f"{root}/{path}" for path in record.top_level_modules(listing)]
    return Contents(libraries, modules, unrelated)


def owners_of_packages(distributions: Iterable[Distribution]) -> dict[str, str]:
    """Return the name of the distribution that has each top-level package or module."""
    owners = {}
    for distribution in distributions:
        with suppress(OSError):
            listed = b"" if distribution.origin == "editable" else read_record(distribution)
            paths = record.python_files(listed)
            tops = {path.partition("/")[0].removesuffix(".py") for path in paths}
            for top in tops or map(os.path.basename, package_folders(distribution)):
                owners[top] = distribution.name
    return owners


def read_record(distribution: Distribution) -> bytes:
    """Return a distribution's `RECORD` file, or nothing if it has none."""
    with if_present():
        return read_bytes(f"{distribution.metadata_path}/RECORD")
    return b""


def shared_objects_under(folder: str) -> Iterator[str]:
    for parent, children, names in walk(folder):
        children[:] = sorted(c for c in children if not c.startswith((".", "__pycache__")))
        yield from (f"{parent}/{name}" for name in sorted(names) if name.endswith(".so"))


def package_folders(distribution: Distribution) -> list[str]:
    """Where to look when no RECORD lists the files: editable installs and eggs."""
    root = distribution.location
    if root.endswith(".egg"):
        return [root]
    names = read_text(f"{distribution.metadata_path}/top_level.txt").split()
    names = [name for name in names if name.isidentifier()] or [distribution.name.replace("-", "_")]
    if distribution.origin == "editable" and distribution.source:
        return [f"{distribution.source}{src}/{name}" for name in names for src in ("", "/src")]
    return [f"{root}/{name}" for name in names]
