"""Ask uv which versions go together, and which wheels they are."""

import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from doctor.data.cuda import ON_PYTORCHS_INDEX
from doctor.repair.locks.lock import NO_BINARY, Lock, Pin, file_name
from doctor.repair.locks.pylock import LockedFile, LockedPackage, hashes_of, parse_pylock
from doctor.repair.locks.requirements import parse_requirements
from doctor.repair.locks.torch_builds import TorchBuilds
from doctor.repair.locks.uv import Unsolvable, Uv
from doctor.snapshot.cuda import dotted
from doctor.snapshot.secrets import without_credentials

T = TypeVar("T")
Packages = dict[str, LockedPackage]

_GLIBCS_OF_UV = (17, 28, *range(31, 41))
"""From `--python-platform` in `uv pip compile --help`."""


class Platform(NamedTuple):
    """The Python version, processor and glibc that wheels are chosen for."""

    python: str
    machine: str
    glibc: tuple[int, int]


class Resolver(NamedTuple):
    """Resolves requirements for one platform with `uv pip compile`.

    It takes only wheels: building would run untrusted code, and give other files each time.
    """

    uv: Uv
    platform: Platform
    torch_builds: TorchBuilds = TorchBuilds()
    from_source: tuple[str, ...] = ()
    """The packages that the user has allowed to be built all the same."""
    excluded: tuple[str, ...] = ()
    """Dependencies to pass over."""

    def packages(
        self,
        requirements: Iterable[str],
        constraints: Iterable[str] = (),
        flags: Sequence[str] = (),
    ) -> Packages:
        """Resolve the requirements, and return the wheels of each package by its name."""
        with tempfile.TemporaryDirectory() as scratch:
            text = self._compile(requirements, constraints, flags, Path(scratch, "pylock.toml"))
        return {package.name: package for package in parse_pylock(text, self.from_source)}

    def versions(
        self,
        requirements: Iterable[str],
        constraints: Iterable[str],
        preferred: Mapping[str, str],
        folder: Path,
    ) -> dict[str, str]:
        """Resolve, keeping each `preferred` version that can stay. `folder` has more wheels."""
        output = folder / "preferred.txt"
        output.write_text("".join(f"{name}=={version}\n" for name, version in preferred.items()))
        text = self._compile(requirements, constraints, [f"--find-links={folder}"], output)
        return parse_requirements(text, folder).versions

    def find_wheels(self, requirements: Sequence[str], flags: Sequence[str] = ()) -> Packages:
        """Find the wheels of exactly these requirements, without their dependencies.

        Those for newer glibcs are included, because uv picks a wheel first and then wants its hash.
        """
        newest = self._replace(platform=self.platform._replace(glibc=(2, _GLIBCS_OF_UV[-1])))
        found = newest.packages(requirements, flags=["--no-deps", *flags]) if requirements else {}
        for name, package in found.items():
            if (least := _least_glibc(package.files)) > self.platform.glibc:
                raise Unsolvable(f"{name} {package.version} needs glibc {dotted(least)} or newer")
        return found

    def with_every_wheel(self, packages: Packages) -> Packages:
        """Add each package's wheels that were uploaded after the resolution's date."""
        pins = [Pin(name, p.version).strict for name, p in packages.items() if not p.is_archive]
        return packages | {
            name: package._replace(files=[*packages[name].files, *package.files])
            for name, package in self.find_wheels(pins).items()
        }

    def find_available_wheels(self, requirements: Sequence[str]) -> Packages:
        """Like `find_wheels`, but leave out the requirements that the index does not have."""
        found: Packages = {}
        solvable_subset(
            requirements, lambda some: found.update(self.find_wheels(some)), independent=True
        )
        return found

    def lock(self, packages: Packages, about: str) -> Lock:
        """Make a hashed lock of resolved packages. `about` is its description."""
        return Lock(
            tuple(self._pin(name, package) for name, package in sorted(packages.items())),
            about,
            (self.platform.python,),
            self.platform.machine,
            max((_least_glibc(package.files) for package in packages.values()), default=None),
            sum(max(file.size or 0 for file in package.files) for package in packages.values()),
            options=tuple(f"{NO_BINARY} {name}" for name in self.from_source if name in packages),
        )

    def _pin(self, name: str, package: LockedPackage) -> Pin:
        builds = self.torch_builds
        # Without a local tag, only its address tells such a wheel from the default index's.
        listed = [
            f for f in package.files if name in ON_PYTORCHS_INDEX and builds.lists(address_of(f))
        ]
        by_address = package.is_archive or listed or (builds.variant and "+" in package.version)
        files = [most_compatible(listed or package.files)] if by_address else package.files
        hashes = tuple(sorted({digest for file in files for digest in hashes_of(file)}))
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
        arguments = ["pip", "compile", "-", "--no-header", "--only-binary=:all:", "--no-universal"]
        # Given an interpreter, it does not download one of that version just to resolve.
        arguments += [f"--python={sys.executable}", f"--python-version={python}"]
        arguments += [f"--python-platform={machine}-manylinux_2_{level}"]
        arguments += [f"--constraints={constraints.as_uri()}", f"--output-file={output}"]
        arguments += [f"--find-links={page}" for page in self.torch_builds.pages]
        arguments += [f"{NO_BINARY}={name}" for name in self.from_source]
        if self.excluded:
            (excludes := output.with_name("excludes.txt")).write_text("\n".join(self.excluded))
            arguments.append(f"--excludes={excludes.as_uri()}")
        arguments += self.uv.sources.flags
        doing = f"find wheels that go together on Python {python}"
        return self.uv.ask(doing, *arguments, *flags, stdin="\n".join(wanted))


def solvable_subset(
    items: Sequence[T],
    attempt: Callable[[list[T]], object],
    *,
    independent: bool = False,
    base: Sequence[T] = (),
) -> list[T]:
    """Return the items with which `attempt` does not raise `Unsolvable`, found by bisection.

    Each attempt includes `base`, and earlier items win a conflict. Items that are `independent`
    cannot conflict, so each half is tried by itself.
    """
    try:
        if items:
            attempt([*base, *items])
        return list(items)
    except Unsolvable:
        if len(items) == 1:
            return []
    half = len(items) // 2
    first = solvable_subset(items[:half], attempt, independent=independent, base=base)
    base = () if independent else [*base, *first]
    return first + solvable_subset(items[half:], attempt, independent=independent, base=base)


def most_compatible(files: Iterable[LockedFile]) -> LockedFile:
    """Return the wheel that needs the oldest glibc."""
    return min(files, key=lambda file: _least_glibc([file]))


def address_of(file: LockedFile) -> str:
    return file.url or Path(file.path or "").absolute().as_uri()


def _least_glibc(files: Iterable[LockedFile]) -> tuple[int, int]:
    def of(name: str) -> int:
        tags = re.findall(r"manylinux_2_(\d+)", name.replace("manylinux2014", "manylinux_2_17"))
        return min(map(int, tags), default=5)

    return 2, min(of(file_name(address_of(file))) for file in files)
