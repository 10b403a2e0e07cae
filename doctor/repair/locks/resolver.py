"""Ask uv which versions go together, and which wheels they are."""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from doctor.repair.locks.lock import Lock, Pin
from doctor.repair.locks.reading import (
    PylockFile,
    PylockPackage,
    file_name,
    parse_pylock,
    parse_requirements,
)
from doctor.repair.locks.uv import Unsolvable, Uv
from doctor.snapshot.cuda import dotted
from doctor.snapshot.packages import normalized
from doctor.snapshot.secrets import without_credentials

T = TypeVar("T")
Packages = dict[str, PylockPackage]

_GLIBCS_OF_UV = (17, 28, *range(31, 41))
"""From `--python-platform` in `uv pip compile --help`."""


class Platform(NamedTuple):
    python: str
    machine: str
    glibc: tuple[int, int]


class Resolver(NamedTuple):
    """Takes only wheels: building would run a stranger's code, and give other files each time."""

    uv: Uv
    platform: Platform
    torch_pages: tuple[str, ...] = ()
    """Where builds such as 2.11.0+cu129 are listed, which no common index has."""

    def packages(
        self,
        requirements: Iterable[str],
        constraints: Iterable[str] = (),
        flags: Sequence[str] = (),
    ) -> Packages:
        with tempfile.TemporaryDirectory() as scratch:
            text = self._compile(requirements, constraints, flags, Path(scratch, "pylock.toml"))
        return {normalized(package.name): package for package in parse_pylock(text)}

    def versions(
        self,
        requirements: Iterable[str],
        constraints: Iterable[str],
        preferred: Mapping[str, str],
        folder: Path,
    ) -> dict[str, str]:
        """Keeps each `preferred` version that can stay. `folder` holds further wheels."""
        earlier = folder / "preferred.txt"
        earlier.write_text("".join(f"{name}=={version}\n" for name, version in preferred.items()))
        text = self._compile(requirements, constraints, [f"--find-links={folder}"], earlier)
        return parse_requirements(text, folder).versions

    def exactly(self, requirements: Sequence[str]) -> Packages:
        """With the wheels for later glibcs too: uv picks a wheel first, and then wants its hash."""
        anywhere = self._replace(platform=self.platform._replace(glibc=(2, _GLIBCS_OF_UV[-1])))
        found = anywhere.packages(requirements, flags=["--no-deps"]) if requirements else {}
        for name, package in found.items():
            if (least := _least_glibc(package.files)) > self.platform.glibc:
                raise Unsolvable(f"{name} {package.version} needs glibc {dotted(least)} or newer")
        return found

    def with_every_wheel(self, packages: Packages) -> Packages:
        """Also those that were uploaded after a resolution's date."""
        pins = [Pin(name, p.version).strict for name, p in packages.items() if not p.archive]
        return packages | {
            name: replace(package, wheels=[*packages[name].wheels, *package.wheels])
            for name, package in self.exactly(pins).items()
        }

    def those_on_index(self, requirements: Sequence[str]) -> Packages:
        found: Packages = {}
        admitted(requirements, lambda some: found.update(self.exactly(some)), alone=True)
        return found

    def lock(self, packages: Packages, about: str) -> Lock:
        tags = [_least_glibc(package.files) for package in packages.values()]
        return Lock(
            tuple(self._pin(name, package) for name, package in sorted(packages.items())),
            about,
            (self.platform.python,),
            self.platform.machine,
            max(tags, default=None),
            sum(max(file.size for file in package.files) for package in packages.values()),
        )

    def _pin(self, name: str, package: PylockPackage) -> Pin:
        by_address = package.archive or (self.torch_pages and "+" in package.version)
        files = [widest(package.files)] if by_address else package.files
        hashes = tuple(sorted({digest for file in files for digest in file.digests}))
        url = address_of(files[0]) if by_address else ""
        return Pin(name, package.version, hashes, url=without_credentials(url))

    def _compile(
        self, wanted: Iterable[str], bounds: Iterable[str], flags: Sequence[str], output: Path
    ) -> str:
        """The name of `output` chooses the format. Naming it overrides one in uv's settings."""
        python, machine, glibc = self.platform
        level = max((minor for minor in _GLIBCS_OF_UV if (2, minor) <= glibc), default=17)
        constraints = output.with_name("constraints.txt")
        constraints.write_text("".join(f"{bound}\n" for bound in bounds))
        return self.uv.ask(
            f"find wheels that go together on Python {python}",
            *("pip", "compile", "-", "--no-header", "--only-binary=:all:", "--no-universal"),
            # Given an interpreter, it does not download one of that version just to resolve.
            *(f"--python={sys.executable}", f"--python-version={python}"),
            f"--python-platform={machine}-manylinux_2_{level}",
            *(f"--constraints={constraints.as_uri()}", f"--output-file={output}"),
            *(f"--find-links={page}" for page in self.torch_pages),
            *self.uv.sources.flags,
            *flags,
            stdin="".join(f"{requirement}\n" for requirement in wanted),
        )


def admitted(
    items: Sequence[T],
    attempt: Callable[[list[T]], object],
    *,
    alone: bool = False,
    beside: Sequence[T] = (),
) -> list[T]:
    """Those with which `attempt` is not `Unsolvable`, found by halving. The earlier ones win.

    With `alone` they do not bear on each other, so each part is tried by itself.
    """
    try:
        if items:
            attempt([*beside, *items])
        return list(items)
    except Unsolvable:
        if len(items) == 1:
            return []
    half = len(items) // 2
    first = admitted(items[:half], attempt, alone=alone, beside=beside)
    beside = () if alone else [*beside, *first]
    return first + admitted(items[half:], attempt, alone=alone, beside=beside)


def widest(files: Iterable[PylockFile]) -> PylockFile:
    """The wheel for the oldest glibc."""
    return min(files, key=lambda file: _least_glibc([file]))


def address_of(file: PylockFile) -> str:
    return file.url or Path(file.path).absolute().as_uri()


def _least_glibc(files: Iterable[PylockFile]) -> tuple[int, int]:
    def of(name: str) -> int:
        tags = re.findall(r"manylinux_2_(\d+)", name.replace("manylinux2014", "manylinux_2_17"))
        return min(map(int, tags), default=5)

    return 2, min(of(file_name(file.url or file.path)) for file in files)
