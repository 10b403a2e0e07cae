"""Render a remedy as goals for the venv that `fix` builds."""

from collections.abc import Iterator

from msgspec import Struct

from doctor.remedies.actions import Reinstall, Remedy, Remove, Require


class PackageGoals(Struct, frozen=True):
    """What the new venv has to be like for a remedy to count as carried out."""

    wanted: dict[str, str] = {}
    """The range of versions, by package."""
    afresh: tuple[str, ...] = ()
    """The installed builds of these must not be kept, even if their versions are."""
    unwanted: tuple[str, ...] = ()


def package_goals(remedy: Remedy) -> Iterator[PackageGoals]:
    """Yields nothing for a remedy that a lock cannot carry out."""
    for action in remedy.actions:
        match action:
            case Require(packages, reinstall):
                yield PackageGoals(packages, reinstall)
            case Reinstall(distributions):
                yield PackageGoals(afresh=tuple(d.name for d in distributions))
            case Remove(name):
                yield PackageGoals(unwanted=(name,))
