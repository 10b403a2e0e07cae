"""How old a release of vLLM is, and the security advisories that it has."""

from contextlib import suppress
from datetime import date

from doctor.analysis.packages import public_version, satisfies
from doctor.analysis.stacks.release import Release
from doctor.data.advisories import LATER, SUMMARIES, Notice, advisories

_DAYS_IN_A_MONTH = 30.44


def advisories_of(version: str) -> tuple[Notice, ...]:
    """Those with a summary come first. They are the gravest."""
    found = {
        name: Notice(name, versions, SUMMARIES.get(name, ""))
        for name, ranges in (LATER | advisories().ranges).items()
        for versions in ranges
        if satisfies(public_version(version), versions)
    }
    return tuple(found[name] for name in dict.fromkeys([*SUMMARIES, *found]) if name in found)


def describe_release(release: Release, today: str) -> str:
    return f"vLLM {release.version} ({age_and_advisories(release, today)})"


def age_and_advisories(release: Release, today: str) -> str:
    """Describe both in one line. `today` is an ISO date or time, or empty."""
    return f"{_age(release, today)}; {_advisory_count(release)}"


def _age(release: Release, today: str) -> str:
    """Such as `released 2026-04-18, 8 months ago`."""
    months = 0
    with suppress(ValueError):
        age = date.fromisoformat(today[:10]) - date.fromisoformat(release.date[:10])
        months = int(age.days / _DAYS_IN_A_MONTH)
    return f"released {release.date[:10]}" + (f", {months} months ago" if months > 1 else "")


def _advisory_count(release: Release) -> str:
    count, made = len(advisories_of(release.version)), advisories().made
    if release.date[:10] > made:
        known = f"at least {count}" if count else "not known"
        return f"security advisories: {known}, as the list of {made} is older than it"
    return f"security advisories: {count} as of {made}"
