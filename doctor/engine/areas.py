"""Find the causes by their folder in `doctor.causes`, so that a command loads only its own."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from doctor.findings import Cause, Tag
from doctor.findings.cause import Rule

OF_A_PLAIN_CHECK = ("binaries", "packages", "driver", "host")
"""The other causes show only in a launch, a log or a step of `--deep`."""
AREAS = (*OF_A_PLAIN_CHECK, "launch", "other")


@cache
def causes_in(*areas: str) -> list[Cause]:
    packages = [import_module(f"doctor.causes.{area}") for area in areas]
    names = (m.name for p in packages for m in iter_modules(p.__path__, f"{p.__name__}."))
    # A module whose name starts with an underscore is a part of a large cause.
    modules = (name for name in names if "._" not in name)
    return sorted((import_module(name).cause for name in modules), key=lambda cause: cause.order)


def rules_of(causes: Iterable[Cause]) -> list[Rule]:
    """In the order in which they run."""
    return sorted((rule for cause in causes for rule in cause.rules), key=lambda rule: rule.order)


@cache
def plain_check_rules() -> list[Rule]:
    """The rules of `check` without `--deep`."""
    return [rule for rule in rules_of(causes_in(*OF_A_PLAIN_CHECK)) if rule.scope == "check"]


def is_of_an_install(cause: Cause) -> bool:
    """Whether a release which is not installed cannot have it."""
    return cause in causes_in("binaries", "packages") and Tag.DEPENDS_ON_RELEASE not in cause.tags
