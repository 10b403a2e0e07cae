"""Load the release table."""

import os
from functools import cache

from msgspec import DecodeError, json
from packaging.version import Version

from doctor import data
from doctor.analysis.packages import parse_version, public_version
from doctor.analysis.stacks.release import Build, Release, ReleaseTable
from doctor.errors import DoctorError
from doctor.files import read_bytes
from doctor.text import decode

TABLE_ARCH = "x86_64"
"""The only processor that the table and the shipped locks are for."""


@cache
def table() -> ReleaseTable:
    given = os.environ.get("VLLM_DOCTOR_RELEASES")
    path = given or f"{data.__path__[0]}/releases.json"
    try:
        text = read_bytes(path)
        return json.decode(decode(text) if given else text, type=ReleaseTable)
    except OSError as error:
        raise DoctorError(f"cannot read the release table {path}: {error.strerror}") from None
    except (DecodeError, RecursionError) as error:
        raise DoctorError(f"{path} is not a release table: {error}") from None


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
