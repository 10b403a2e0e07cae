"""Decide what becomes of the packages that the lock does not name."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from doctor.analysis.packages import parse_version, requirements_of, satisfies
from doctor.repair.installed_packages import InstalledPackages, is_special_build
from doctor.repair.locks.resolver import Packages, Resolver
from doctor.repair.plan import LeftOut
from doctor.snapshot.packages import Distribution

PART_OF_CUDA = re.compile(r"(?:nvidia|cuda)-.*|triton")


class CarryOver(NamedTuple):
    """The packages outside the lock: those that are copied, fetched again or left out."""

    carried: tuple[Distribution, ...]
    fetched: Packages
    """Damaged, or compiled for another Python, and so taken from the index again."""
    left_out: tuple[LeftOut, ...]


def carry_over(
    old: InstalledPackages, stack: Mapping[str, str], resolver: Resolver, *, keep_all: bool
) -> CarryOver:
    """Decide for each installed package that is not in `stack`, the new venv's versions by name.

    What only the old vLLM required is removed with it, unless `keep_all`.
    """
    python = resolver.platform.python
    others = {n: d for n, d in old.packages.items() if n not in stack and old.is_own(d)}

    def is_wanted(name: str) -> bool:
        obsolete = name in old.of_vllm and (not keep_all or PART_OF_CUDA.fullmatch(name))
        return not (is_superseded(name, stack) or obsolete)

    chosen = _with_dependencies(old, others, filter(is_wanted, others))
    unwanted = {name for rebuild in old.aims for name in rebuild.unwanted}
    reasons = dict.fromkeys(unwanted & chosen.keys(), "it is the cause of a finding")
    uncopyable = {name: d for name, d in chosen.items() if not old.survives(d, python)}
    published = (
        d for d in uncopyable.values() if parse_version(d.version) and not is_special_build(d)
    )
    fetched = resolver.find_available_wheels([f"{d.name}=={d.version}" for d in published])
    for name in uncopyable.keys() - fetched.keys():
        why = "is damaged" if name in old.damaged else f"cannot be copied to Python {python}"
        reasons[name] = f"it {why}, and the index has no such wheel"
    for name, package in chosen.items():
        if reason := next(conflicts(old, package, stack, python), None):
            reasons.setdefault(name, reason)
    while orphans := {
        name: f"it requires {needed.name}, which is left out"
        for name, package in chosen.items()
        for needed in requirements_of(old.snapshot, package)
        if name not in reasons and needed.name in reasons
    }:
        reasons |= orphans
    return CarryOver(
        tuple(chosen[name] for name in sorted(chosen.keys() - reasons.keys() - uncopyable.keys())),
        {name: package for name, package in fetched.items() if name not in reasons},
        # One that only the old stack required is simply removed.
        tuple(LeftOut(chosen[n], reasons[n]) for n in sorted(reasons.keys() - old.of_vllm)),
    )


def is_superseded(name: str, stack: Mapping[str, str]) -> bool:
    """Whether an earlier torch left it. Its files would overwrite those of the right CUDA."""
    libraries = map(_without_cuda_suffix, stack)
    return name.startswith("nvidia-") and _without_cuda_suffix(name) in libraries


def _without_cuda_suffix(name: str) -> str:
    return re.sub(r"-cu\d+$", "", name)


def _with_dependencies(
    old: InstalledPackages, others: Mapping[str, Distribution], names: Iterator[str]
) -> dict[str, Distribution]:
    queue = [(name, "") for name in names]
    seen = set(queue)
    for name, extra in queue:
        for needed in requirements_of(old.snapshot, old.packages[name], extra):
            # A locked package brings its own dependencies, but not those of its extras.
            extras = {"", *needed.extras} if needed.name in others else needed.extras
            fresh = {(needed.name, e) for e in extras} - seen
            if needed.name in old.packages:
                seen |= fresh
                queue += sorted(fresh)
    return {name: others[name] for name, _ in queue if name in others}


def conflicts(
    old: InstalledPackages, package: Distribution, stack: Mapping[str, str], python: str
) -> Iterator[str]:
    """Yield the requirements that the new venv breaks. One that was unmet before does not count."""
    if python != old.python and satisfies(f"{python}.99", package.requires_python or "") is False:
        yield f"it requires Python {package.requires_python}"
    for needed in requirements_of(old.snapshot, package):
        before, after = old.packages.get(needed.name), stack.get(needed.name)
        was_met = before and satisfies(before.version, needed.specifier)
        if was_met and after and not satisfies(after, needed.specifier):
            yield f"it requires {needed}, and the new stack has {after}"
