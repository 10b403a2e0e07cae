"""Decide what becomes of the packages that the lock does not name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from doctor.analysis.packages import requirements_of, satisfies
from doctor.repair.installed_packages import InstalledPackages, is_special_build
from doctor.repair.locks.resolver import Packages, Resolver
from doctor.repair.plan import LeftOut
from doctor.snapshot.packages import Distribution

_PART_OF_CUDA = re.compile(r"(?:nvidia|cuda)-.*|triton")


class Carrying(NamedTuple):
    carried: tuple[Distribution, ...]
    fetched: Packages
    """Damaged, or compiled for another Python, and so taken from the index again."""
    left_out: tuple[LeftOut, ...]


def carry_over(
    old: InstalledPackages, stack: Mapping[str, str], resolver: Resolver, *, keep_all: bool
) -> Carrying:
    """What only the old vLLM required goes with it, unless `keep_all`."""
    python = resolver.platform.python
    others = {n: d for n, d in old.packages.items() if n not in stack and old.is_own(d)}
    chosen = _with_dependencies(old, others, _wanted(old, others, stack, keep_all))
    unwanted = {name for aim in old.aims for name in aim.unwanted}
    reasons = dict.fromkeys(unwanted & chosen.keys(), "it is the cause of a finding")
    stuck = {name: d for name, d in chosen.items() if not old.survives(d, python)}
    again = [
        f"{d.name}=={d.version}" for d in stuck.values() if d.version and not is_special_build(d)
    ]
    fetched = resolver.those_on_index(again)
    for name in stuck.keys() - fetched.keys():
        why = "is damaged" if name in old.damaged else f"cannot be copied to Python {python}"
        reasons[name] = f"it {why}, and the index has no such wheel"
    for name, package in chosen.items():
        if reason := next(_conflicts(old, package, stack, python), None):
            reasons.setdefault(name, reason)
    while orphans := {
        name: f"it requires {demand.name}, which is left out"
        for name, package in chosen.items()
        for demand in requirements_of(old.snapshot, package)
        if name not in reasons and demand.name in reasons
    }:
        reasons |= orphans
    return Carrying(
        tuple(d for name, d in sorted(chosen.items()) if name not in reasons and name not in stuck),
        {name: package for name, package in fetched.items() if name not in reasons},
        # One that only the old stack required is simply removed.
        tuple(
            LeftOut(chosen[n], why) for n, why in sorted(reasons.items()) if n not in old.of_vllm
        ),
    )


def _wanted(
    old: InstalledPackages,
    others: Mapping[str, Distribution],
    stack: Mapping[str, str],
    keep_all: bool,
) -> Iterator[str]:
    libraries = set(map(_without_cuda_suffix, stack))
    for name in others:
        # Left by an earlier torch. Its files would overwrite those of the right CUDA.
        superseded = name.startswith("nvidia-") and _without_cuda_suffix(name) in libraries
        done_with = name in old.of_vllm and (not keep_all or _PART_OF_CUDA.fullmatch(name))
        if not (superseded or done_with):
            yield name


def _without_cuda_suffix(name: str) -> str:
    return re.sub(r"-cu\d+$", "", name)


def _with_dependencies(
    old: InstalledPackages, others: Mapping[str, Distribution], names: Iterator[str]
) -> dict[str, Distribution]:
    queue = [(name, "") for name in names]
    seen = set(queue)
    for name, extra in queue:
        for demand in requirements_of(old.snapshot, old.packages[name], extra):
            # A locked package brings its own dependencies, but not those of its extras.
            extras = sorted(demand.extras) + [""] * (demand.name in others)
            fresh = [(demand.name, e) for e in extras if (demand.name, e) not in seen]
            if demand.name in old.packages:
                seen.update(fresh)
                queue += fresh
    return {name: others[name] for name, _ in queue if name in others}


def _conflicts(
    old: InstalledPackages,
    package: Distribution,
    stack: Mapping[str, str],
    python: str,
) -> Iterator[str]:
    """A requirement that was unmet before is no reason: the user has lived with that."""
    if python != old.python and not _allows(package.requires_python, python):
        yield f"it requires Python {package.requires_python}"
    for demand in requirements_of(old.snapshot, package):
        before, after = old.packages.get(demand.name), stack.get(demand.name)
        was_met = before and satisfies(before.version, demand.specifier)
        if was_met and after and not satisfies(after, demand.specifier):
            yield f"it requires {demand}, and the new venv has {after}"


def _allows(specifier: str | None, python: str) -> bool:
    return satisfies(f"{python}.99", specifier or "") is not False
