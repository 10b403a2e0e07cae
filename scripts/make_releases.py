"""Writes doctor/data/releases.json from the wheels on uv's index.

usage: .venv/bin/python scripts/make_releases.py [--afresh]

Only releases that the table lacks are read. All of them are about 30 GB of downloads, one wheel
on disk at a time.
"""

import ast
import datetime
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

from msgspec import json
from msgspec.structs import replace
from packaging.requirements import Requirement

from doctor.analysis.stacks.release import Release, ReleaseTable, WheelBinaries
from doctor.repair.locks.lock import file_name
from doctor.repair.locks.pylock import LockedPackage
from doctor.repair.locks.resolver import Platform, Resolver, address_of
from doctor.repair.locks.sources import sources_to_publish_from
from doctor.repair.locks.uv import Unsolvable, Uv
from doctor.repair.stacks.wheels import companion_pins, exact_pins, read_binaries
from doctor.snapshot.cuda import major_minor

TABLE = Path(__file__).parents[1] / "doctor/data/releases.json"
FIRST = "0.6.0"
PYTHONS = [f"3.{minor}" for minor in range(9, 16)]
UV = Uv(sources_to_publish_from())


def platform(python: str) -> list[str]:
    flags = ["--no-deps", "--only-binary=:all:", "--python-platform=x86_64-manylinux_2_39"]
    return [*flags, f"--python={sys.executable}", f"--python-version={python}"]


def newest(requirement: str, *flags: str) -> LockedPackage:
    resolver = Resolver(UV, Platform("3.12", "x86_64", (2, 39)))
    (package,) = resolver.find_wheels([requirement], flags).values()
    return package


def tags(name: str, version: str) -> str:
    """Return the wheels' file names. vLLM renames its wheels, and leaves other tags inside."""
    return " ".join(file_name(address_of(wheel)) for wheel in newest(f"{name}=={version}").files)


def upload_dates(package: LockedPackage) -> list[datetime.date]:
    return [wheel.upload_time.date() for wheel in package.files if wheel.upload_time]


def published() -> Iterator[tuple[str, str]]:
    """Yield each version with its date, newest first. Yanked ones are passed over."""
    wanted = f"vllm>={FIRST}"
    while True:
        package = newest(wanted)
        version = package.version
        yield version, min(upload_dates(package)).isoformat()
        if version == FIRST:
            return
        wanted += f",!={version}"


@contextmanager
def unpacked(name: str, version: str, python: str = "3.12") -> Iterator[Path]:
    """Install one wheel into a temporary folder."""
    print(f"reading {name} {version}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        arguments = ("--no-cache", f"--target={folder}", *platform(python), f"{name}=={version}")
        UV.ask(f"fetch {name} {version}", "pip", "install", *arguments)
        yield Path(folder)


def has_wheels(pins: dict[str, str], python: str) -> bool:
    lines = "\n".join(f"{name}=={version}" for name, version in pins.items())
    try:
        UV.ask("find wheels", "pip", "compile", "-", *platform(python), stdin=lines)
    except Unsolvable:
        return False
    return True


def read_release(version: str, date: str) -> Release:
    with unpacked("vllm", version) as root:
        wheel = PathDistribution(next(root.glob("*.dist-info")))
        binaries = read_binaries("vllm", root, root.glob("vllm/**/*.so"), tags("vllm", version))
        requirements = list(map(Requirement, wheel.requires or ()))
        pins = {python: exact_pins(requirements, python, "x86_64") for python in PYTHONS}
        allowed = Requirement(f"python{wheel.metadata['Requires-Python']}").specifier
    # A pin that comes only as source says nothing of any one Python.
    as_wheels = {name for name, pin in pins["3.12"].items() if has_wheels({name: pin}, "3.12")}
    pythons = [
        python
        for python in PYTHONS
        if python in allowed
        and has_wheels({n: v for n, v in pins[python].items() if n in as_wheels}, python)
    ]
    if not (binaries.kernels and binaries.cuda_major and pythons and "torch" in as_wheels):
        sys.exit(f"vLLM {version} does not look like a CUDA release")
    return Release(
        version,
        binaries,
        date,
        tuple(pythons),
        companion_pins(pins["3.12"]),
    )


def assigned(module: Path, name: str) -> Any:
    """Return the literal that a module assigns to `name`, or None."""
    for node in ast.parse(module.read_text()).body:
        match node:
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(ast.Name(target), _, value):
                if target == name and value:
                    return ast.literal_eval(value)
    return None


def read_companion(name: str, version: str) -> WheelBinaries:
    with unpacked(name, version) as root:
        files = root.glob("torch/lib/libtorch_cuda.so" if name == "torch" else f"{name}/*.so")
        binaries = read_binaries(name, root, files, tags(name, version))
        if name != "torch":
            return binaries
        cuda = assigned(root / "torch/version.py", "cuda")
    if not (cuda and binaries.kernels):
        sys.exit(f"torch {version} is no CUDA build")
    return replace(binaries, cuda=major_minor(cuda))


def write(releases: list[Release], companions: dict[str, WheelBinaries]) -> None:
    """Write a line for each wheel, so that a new release is a small change."""
    rows = b",\n".join(map(json.encode, releases))
    parts = b",\n".join(json.encode({k: v})[1:-1] for k, v in sorted(companions.items()))
    made = json.encode(datetime.date.today())
    TABLE.write_bytes(
        b'{"made":%s,"releases":[\n%s\n],"companions":{\n%s\n}}\n' % (made, rows, parts)
    )


def main() -> None:
    fresh = "--afresh" in sys.argv[1:] or not TABLE.exists()
    table = (
        ReleaseTable("", (), {}) if fresh else json.decode(TABLE.read_bytes(), type=ReleaseTable)
    )
    known, companions = {r.version: r for r in table.releases}, dict(table.companions)
    versions = list(published())[::-1]
    if len(versions) < len(known):
        sys.exit(f"the index lists {len(versions)} releases, and the table has {len(known)}")
    for version, date in versions:
        release = known[version] = known.get(version) or read_release(version, date)
        for name, pin in release.pins.items():
            if f"{name}=={pin}" not in companions:
                companions[f"{name}=={pin}"] = read_companion(name, pin)
        write([known[version] for version, _ in versions if version in known], companions)


if __name__ == "__main__":
    main()
