"""What stands, in one release, for a name or a keyword that it lacks."""

from collections import Counter
from difflib import get_close_matches
from functools import cache

from doctor.analysis.code import meeting, scope_of_owner
from doctor.analysis.releases import before, in_index, lifetime, newest_of
from doctor.data.flags import REMOVED_FLAGS
from doctor.data.public_classes import TAKE_ENGINE_ARGUMENTS
from doctor.data.release_index.api import modules_defining, scope, successors
from doctor.data.release_index.launch import indexed
from doctor.snapshot.code import Need

_MOST_PLACES, _MOST_NAMES_FOLLOWED = 2, 12


def describe(need: Need, version: str | None) -> str:
    """Such as `vllm.utils.get_ip: removed in 0.12.0; now at vllm.utils.network_utils.get_ip`."""
    instead = successor(need, version)
    return f"{need}: {lifetime(meeting(need))}{f'; {instead}' if instead else ''}"


@cache
def successor(need: Need, version: str | None) -> str | None:
    """A few words on what to use in that version, or in the nearest release that lacks the need."""
    having, lacking = meeting(need), frozenset(indexed()) - meeting(need)
    if not lacking or in_index(version) in having:
        return None
    release = in_index(version) or newest_of(before(version, lacking) or lacking)
    was_removed = bool(before(release, having))
    if need.kind == "keyword":
        found = [name for name in successors(need.name) if name in _names(need, release)]
        if was_removed and not found and (advice := _as_for_the_flag(need)):
            return advice
    elif need.name:
        names = (need.name, *successors(need.name))
        found = next(filter(None, (_places(name, need, release) for name in names)), [])
    else:
        found = _heir(need.owner, release)
    if found:
        when = "now" if was_removed and in_index(version) else f"in {release}"
        return f"{when} {'' if need.kind == 'keyword' else 'at '}{' or '.join(found)}"
    near = [] if having else get_close_matches(need.name[:100], _names(need, release), 1, 0.8)
    return f"the nearest is {near[0]}" if near else None


def _names(need: Need, release: str) -> list[str]:
    return scope_of_owner(need).names(release)


def _as_for_the_flag(need: Need) -> str | None:
    removed = REMOVED_FLAGS.get(f"--{need.name.replace('_', '-')}")
    if not (removed and need.owner in TAKE_ENGINE_ARGUMENTS):
        return None
    words = removed.advice.split(" ")
    return " ".join(w[2:].replace("-", "_") if w.startswith("--") else w for w in words)


def _places(name: str, need: Need, release: str) -> list[str]:
    """The dotted names of `name` in a release, each through the shortest path that has it."""
    modules = _definers(name, need.owner if name == need.name else "", release)
    places = sorted({f"{_shortest(module, name, release)}.{name}" for module in modules})
    return places if len(places) <= _MOST_PLACES else []


def _definers(name: str, old_module: str, release: str) -> list[str]:
    """A definition that ever stood beside the old one is another thing of the same name."""
    old = scope("modules", old_module).defining(name)
    return [
        module
        for module in modules_defining(name)
        if release in (own := scope("modules", module).defining(name)) and own.isdisjoint(old)
    ]


def _shortest(module: str, name: str, release: str) -> str:
    parts = module.split(".")
    packages = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
    return next(
        package for package in packages if release in scope("modules", package).having(name)
    )


def _heir(module: str, release: str) -> list[str]:
    """The module that defines most of what this one did."""
    old = scope("modules", module)
    # Its last releases may be mere shims, which define nothing.
    versions = sorted(before(release, old.releases) or old.releases, key=indexed().index)
    defined = ([n for n in old.names(v) if n[0] != "_" and n != "logger"] for v in versions[::-1])
    names = next(filter(None, defined), [])[:_MOST_NAMES_FOLLOWED]
    counts = Counter(new for name in names for new in _definers(name, module, release))
    return [new for new, count in counts.most_common(1) if count * 2 > len(names)]
