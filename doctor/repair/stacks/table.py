"""Load the release table, and the locks that are shipped."""

import os
from functools import cache
from pathlib import Path

from msgspec import DecodeError, json
from packaging.version import Version

import doctor
from doctor.analysis.packages import parse_version, public_version
from doctor.repair.errors import RepairError
from doctor.repair.locks.lock import Lock
from doctor.repair.locks.requirements import parse_requirements
from doctor.repair.locks.settings import read_settings
from doctor.repair.stacks.release import Build, Release, ReleaseTable

_PACKAGE = Path(doctor.__file__).parent
TABLE_ARCH = "x86_64"
"""The only processor that the table and the shipped locks are for."""


@cache
def table() -> ReleaseTable:
    path = Path(os.environ.get("VLLM_DOCTOR_RELEASES") or _PACKAGE / "data/releases.json")
    try:
        return json.decode(read_settings(path), type=ReleaseTable)
    except (DecodeError, RecursionError) as error:
        raise RepairError(f"{path} is not a release table: {error}") from None


def find_release(version: str) -> Release | None:
    return next((r for r in table().releases if Version(r.version) == parse_version(version)), None)


def pythons_of(version: str) -> tuple[str, ...]:
    """Return a release's Python versions, or those of the one before if the table lacks it."""
    wanted, releases = parse_version(public_version(version)), table().releases
    earlier = [release for release in releases if not wanted or Version(release.version) <= wanted]
    return (earlier[-1] if earlier else releases[0]).pythons


def build_of(release: Release) -> Build:
    """Join a release with the wheels of torch and xFormers that it pins, if the table has them."""
    companions = {
        name: wheel
        for name, version in release.pins.items()
        if (wheel := table().companions.get(f"{name}=={version}"))
    }
    return Build(release.version, {"vllm": release.vllm, **companions})


@cache
def shipped_lock(target: str) -> Lock:
    """Return the lock that comes with the doctor for a target."""
    # A wheel has them inside the package, and a checkout beside it.
    folder = next(f for f in (_PACKAGE / "lockfiles", _PACKAGE.parent / "lockfiles") if f.is_dir())
    return parse_requirements((folder / f"{target}.txt").read_text(), folder)
