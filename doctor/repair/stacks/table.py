"""The release table, and the locks that are shipped."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import DecodeError, json
from packaging.version import Version

import doctor
from doctor.analysis.packages import parse_version, public_version
from doctor.repair.errors import RepairError
from doctor.repair.settings_files import read_settings
from doctor.repair.stacks.release import Build, Part, Release, Table

if TYPE_CHECKING:
    from doctor.repair.locks.lock import Lock

_PACKAGE = Path(doctor.__file__).parent
MACHINE = "x86_64"
"""The table and the shipped locks know no other."""


@cache
def table() -> Table:
    path = Path(os.environ.get("VLLM_DOCTOR_RELEASES") or _PACKAGE / "data/releases.json")
    try:
        return json.decode(read_settings(path), type=Table)
    except (DecodeError, RecursionError) as error:
        raise RepairError(f"{path} is not a release table: {error}") from None


def find_release(version: str) -> Release | None:
    return next((r for r in table().releases if Version(r.version) == parse_version(version)), None)


def pythons_of(version: str) -> tuple[str, ...]:
    """For a version that the table lacks, those of the release before it."""
    wanted, releases = parse_version(public_version(version)), table().releases
    earlier = [release for release in releases if not wanted or Version(release.version) <= wanted]
    return (earlier[-1] if earlier else releases[0]).pythons


def build_of(release: Release) -> Build:
    """With those of its companions that the table has."""
    companions: dict[str, Part] = {
        name: part
        for name, version in release.pins.items()
        if (part := table().companions.get(f"{name}=={version}"))
    }
    return Build(release.version, {"vllm": release.vllm, **companions})


@cache
def shipped_lock(target: str) -> Lock:
    from doctor.repair.locks.reading import parse_requirements

    # A wheel has them inside the package, and a checkout beside it.
    folder = next(f for f in (_PACKAGE / "lockfiles", _PACKAGE.parent / "lockfiles") if f.is_dir())
    return parse_requirements((folder / f"{target}.txt").read_text(), folder)
