"""Writes doctor/data/releases.json from the wheels on uv's index.

usage: .venv/bin/python scripts/make_releases.py [--afresh]

Only releases that the table lacks are read. All of them are about 30 GB of downloads, one wheel
on disk at a time.
"""

from __future__ import annotations

import datetime
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PathDistribution
from pathlib import Path

from msgspec import json
from msgspec.structs import replace
from packaging.requirements import Requirement

from doctor.data.targets import TARGETS
from doctor.repair.locks.reading import PylockPackage, file_name
from doctor.repair.locks.resolver import Platform, Resolver
from doctor.repair.locks.sources import sources_to_publish_from
from doctor.repair.locks.uv import Unsolvable, Uv
from doctor.repair.stacks.release import Part, Release, Table
from doctor.repair.stacks.wheels import companion_pins, exact_pins, read_part
from doctor.snapshot.cuda import major_minor

TABLE = Path(__file__).parents[1] / "doctor/data/releases.json"
FIRST = "0.7.3"
PYTHONS = [f"3.{minor}" for minor in range(9, 16)]
UV = Uv(sources_to_publish_from())


def platform(python: str = "3.12") -> list[str]:
    return [
        *("--no-deps", "--only-binary=:all:", f"--python={sys.executable}"),
        *(f"--python-version={python}", "--python-platform=x86_64-manylinux_2_39"),
    ]


def newest(requirement: str) -> PylockPackage:
    (package,) = Resolver(UV, Platform("3.12", "x86_64", (2, 39))).exactly([requirement]).values()
    return package


def tags(name: str, version: str) -> str:
    """From the file's name: vLLM renames its wheels, and leaves other tags inside."""
    return " ".join(file_name(wheel.url) for wheel in newest(f"{name}=={version}").wheels)


def published() -> Iterator[tuple[str, str]]:
    """Each version with its date, newest first. Yanked ones are passed over."""
    wanted = f"vllm>={FIRST}"
    while True:
        package = newest(wanted)
        version = package.version
        yield version, min(wheel.uploaded for wheel in package.wheels).date().isoformat()
        if version == FIRST:
            return
        wanted += f",!={version}"


@contextmanager
def unpacked(name: str, version: str) -> Iterator[tuple[Path, PathDistribution]]:
    print(f"reading {name} {version}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        arguments = ("--no-cache", f"--target={folder}", *platform(), f"{name}=={version}")
        UV.ask(f"fetch {name} {version}", "pip", "install", *arguments)
        yield Path(folder), PathDistribution(next(Path(folder).glob("*.dist-info")))


def has_wheels(pins: dict[str, str], python: str) -> bool:
    lines = "\n".join(f"{name}=={version}" for name, version in pins.items())
    try:
        UV.ask("find wheels", "pip", "compile", "-", *platform(python), stdin=lines)
    except Unsolvable:
        return False
    return True


def read_release(version: str, date: str) -> Release:
    with unpacked("vllm", version) as (root, wheel):
        part = read_part("vllm", root, root.glob("vllm/**/*.so"), tags("vllm", version))
        registry = (root / "vllm/model_executor/models/registry.py").read_text()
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
    if not (part.kernels and part.cuda_major and pythons and "torch" in as_wheels):
        sys.exit(f"vLLM {version} does not look like a CUDA release")
    return Release(
        version,
        part,
        date,
        tuple(pythons),
        companion_pins(pins["3.12"]),
        tuple(t.model for t in TARGETS.values() if t.model and f'"{t.model}"' in registry),
    )


def read_companion(name: str, version: str) -> Part:
    with unpacked(name, version) as (root, _):
        files = root.glob("torch/lib/libtorch_cuda.so" if name == "torch" else f"{name}/*.so")
        part = read_part(name, root, files, tags(name, version))
        if name != "torch":
            return part
        cuda = re.search(r"^cuda\b.*'(.+)'", (root / "torch/version.py").read_text(), re.M)
    if not (cuda and part.kernels):
        sys.exit(f"torch {version} is no CUDA build")
    return replace(part, cuda=major_minor(cuda[1]))


def write(releases: list[Release], companions: dict[str, Part]) -> None:
    """A line for each wheel, so that a new release is a small change."""
    rows = b",\n".join(map(json.encode, releases))
    parts = b",\n".join(json.encode({k: v})[1:-1] for k, v in sorted(companions.items()))
    made = json.encode(datetime.date.today())
    TABLE.write_bytes(
        b'{"made":%s,"releases":[\n%s\n],"companions":{\n%s\n}}\n' % (made, rows, parts)
    )


def main() -> None:
    fresh = "--afresh" in sys.argv[1:] or not TABLE.exists()
    table = Table("", (), {}) if fresh else json.decode(TABLE.read_bytes(), type=Table)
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
