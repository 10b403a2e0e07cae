"""Sets of vLLM's releases, and the words for them."""

import re
from functools import cache
from itertools import groupby

from packaging.version import Version

from doctor.analysis.packages import parse_version, public_version
from doctor.data.release_index.launch import Releases, indexed


@cache
def in_index(version: str | None) -> str | None:
    """The index's name for a version: `0.9.0` for `0.9` and `0.9.0+cu126`. None if it lacks it."""
    wanted = parse_version(public_version(version or ""))
    return next((release for release in indexed() if Version(release) == wanted), None)


def why_not_indexed(version: str) -> str:
    """The reason for not judging by a version that the index lacks."""
    oldest, newest, wanted = indexed()[0], indexed()[-1], parse_version(version)
    if wanted and wanted.is_devrelease:
        return f"vLLM {version} is a development build, whose number does not tell its code"
    if wanted and wanted > Version(newest):
        return f"vLLM {version} is newer than {newest}, the newest that this vllm-doctor knows"
    if wanted and wanted < Version(oldest):
        return f"vLLM {version} is older than {oldest}, the oldest that vllm-doctor knows"
    return f"vllm-doctor knows no release {version} of vLLM"


def runs(releases: Releases) -> list[list[str]]:
    """The unbroken runs of releases in a set, oldest first."""
    return [list(run) for has, run in groupby(indexed(), releases.__contains__) if has]


def newest_of(releases: Releases) -> str:
    return max(releases, key=Version)


def before(version: str | None, releases: Releases) -> Releases:
    """Those of `releases` that are older than a version. None are, if that cannot be compared."""
    own = parse_version(public_version(version or ""))
    return frozenset(release for release in releases if own and Version(release) < own)


def after(version: str | None, releases: Releases) -> Releases:
    own = parse_version(public_version(version or ""))
    return frozenset(release for release in releases if own and Version(release) > own)


def specifier(run: list[str]) -> str:
    """A run as a version specifier. It has no bound where the index ends."""
    lower = [f">={run[0]}"] if run[0] != indexed()[0] else []
    upper = [f"<={run[-1]}"] if run[-1] != indexed()[-1] else []
    return f"=={run[0]}" if len(run) == 1 and upper else ",".join(lower + upper)


def as_requirements(releases: Releases) -> str:
    """Such as `vllm<=0.8.5 or vllm>=0.9.1`."""
    specifiers = [specifier(run) or f">={run[0]}" for run in runs(releases)]
    return " or ".join(f"vllm{bounds}" for bounds in specifiers)


def lifetime(releases: Releases) -> str:
    """Such as `added in 0.6.3, removed in 0.12.0`, for the releases that have something."""
    versions, events = indexed(), list[str]()
    for run in runs(releases):
        if run[0] != versions[0]:
            events.append(f"{'back' if events else 'added'} in {run[0]}")
        if run[-1] != versions[-1]:
            events.append(f"removed in {versions[versions.index(run[-1]) + 1]}")
    share = "every" if releases else "no"
    return ", ".join(events) or f"in {share} release from {versions[0]} to {versions[-1]}"


def release_in_name(image: str) -> str | None:
    """The release in the name of an unofficial image, or of a file that enroot made of one."""
    # LMCache and Red Hat's server count their own releases.
    if re.search("lmcache|rhaiis", image):
        return None
    pattern = r"vllm(?:[\w.-]*:|(?:-openai)?[_+-])v?(0\.\d+\.\d+(?:\.post\d+)?)(?!\.?(?:dev|rc|\d))"
    found = re.search(pattern, image.rpartition("/")[2])
    return found[1] if found else None
