"""Which needs of some code a vLLM does not meet, and which releases would."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from doctor.analysis.packages import vllm_distribution
from doctor.analysis.releases import in_index, why_not_indexed
from doctor.data.release_index.api import Scope, scope
from doctor.data.release_index.launch import Releases, indexed
from doctor.snapshot.code import Code, Lack, Need, Use
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.model import Snapshot

LackOf = Callable[[Need], Lack | None]


class Fault(NamedTuple):
    """A use that fails, and what is missing for it."""

    use: Use
    lack: Lack


class BestReleases(NamedTuple):
    """The releases on which the fewest needs of some code fail."""

    releases: Releases
    failing: int


def faults_of(code: Code, snapshot: Snapshot) -> list[Fault]:
    """By the installed source if that was asked, or else by the index. Raises `NotKnown`."""
    if code.answers is not None and not snapshot.published:
        lacks = {answer.need: answer.lack for answer in code.answers}
        return _faults(code, lacks.get)
    if not code.uses:
        return []
    version = vllm_distribution(snapshot).version
    if (release := in_index(version)) is None:
        raise NotKnown(why_not_indexed(version), failed=True)
    return _faults(code, lambda need: lack_in(release, need))


def undecided(code: Code, snapshot: Snapshot) -> list[Use]:
    """The uses that only running them would settle, such as a name in a compiled module."""
    judged = [use for use in code.uses if use.is_judged and use.need.name]
    if code.answers is not None and not snapshot.published:
        needs = {answer.need for answer in code.answers if answer.lack is None}
        return [use for use in judged if use.need in needs]
    release = in_index(vllm_distribution(snapshot).version) if judged else None
    return [use for use in judged if release in _open_in(use.need)]


def lack_in(release: str, need: Need) -> Lack | None:
    """What a release in the index lacks for a need, if it is sure to lack anything."""
    if release in _without_module(need):
        return "module"
    if release in _without_name(need):
        return "keyword" if need.kind == "keyword" else "name"
    return None


@cache
def meeting(need: Need) -> Releases:
    """The releases that have what is needed, or may have it."""
    return scope_of_owner(need).releases - _without_name(need)


def failing_needs(code: Code) -> Counter[str]:
    """How many of the code's needs fail, by release."""
    alike: Counter[Releases] = Counter()
    for need, guard, after in {(u.need, u.guard, u.after) for u in code.uses if u.is_judged}:
        releases = _without_name(need) if guard else _without(need)
        for tried in after:
            releases &= frozenset().union(*map(_without, tried))
        alike[releases] += 1
    return Counter({v: sum(n for group, n in alike.items() if v in group) for v in indexed()})


def best_releases(code: Code, among: Releases | None = None) -> BestReleases:
    """Compare the releases in the index, or those `among` them."""
    counts = {v: count for v, count in failing_needs(code).items() if not among or v in among}
    least = min(counts.values())
    return BestReleases(frozenset(r for r, count in counts.items() if count == least), least)


def _faults(code: Code, lack_of: LackOf) -> list[Fault]:
    return [
        Fault(use, lack)
        for use in code.uses
        if use.is_judged and (lack := lack_of(use.need))
        if not (use.guard == "missing-module" and lack == "module")
        if all(any(map(lack_of, tried)) for tried in use.after)
    ]


def scope_of_owner(need: Need) -> Scope:
    return scope("keywords" if need.kind == "keyword" else "modules", need.owner)


def _without(need: Need) -> Releases:
    return _without_module(need) | _without_name(need)


@cache
def _without_module(need: Need) -> Releases:
    """The owner of an attribute or a keyword is imported first, and that import is the fault."""
    return frozenset(indexed() if need.kind == "import" else ()) - scope_of_owner(need).releases


@cache
def _without_name(need: Need) -> Releases:
    if not need.name:
        return frozenset()
    lacking = scope_of_owner(need).lacking(need.name)
    if need.kind == "attribute":
        # A package's name can hide its submodule, and is then no module at all.
        parent, _, name = need.owner.rpartition(".")
        lacking -= scope("modules", parent).having(name)
    return lacking if need.kind == "keyword" else lacking - scope("modules", str(need)).releases


def _open_in(need: Need) -> Releases:
    submodule = scope("modules", str(need)).releases
    return meeting(need) - scope_of_owner(need).having(need.name) - submodule
