"""Lock the smallest change: the installed vLLM, and every version that can stay."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from doctor.analysis.drift import concerns_this_vllm
from doctor.analysis.packages import parse_version, public_version, requirements_of, satisfies
from doctor.analysis.torch_abi import pinned_torch
from doctor.data.cuda import ON_PYTORCHS_INDEX
from doctor.data.usage import TORCH_FAMILY
from doctor.remedies.instructions import Instructions
from doctor.repair.errors import RepairError
from doctor.repair.installed_packages import InstalledPackages, is_special_build
from doctor.repair.locks.bounds import Versions, additions, within_bounds
from doctor.repair.locks.lock import Lock, Pin
from doctor.repair.locks.metadata_wheel import write_metadata_wheel
from doctor.repair.locks.resolver import Resolver
from doctor.repair.locks.torch_builds import TorchBuilds
from doctor.repair.locks.wishes import Bound
from doctor.repair.stacks.torch_index import builds_beside_torch, builds_for_vllm
from doctor.snapshot.packages import Distribution


class MinimalChange(NamedTuple):
    """A lock that changes as little of the environment as it can."""

    lock: Lock
    kept: tuple[Distribution, ...]
    """Parts of the stack that no index can give again, and that the lock therefore lacks."""


def minimal_change(
    old: InstalledPackages,
    resolver: Resolver,
    again: tuple[str, ...],
    added: Sequence[str] = (),
    declared: Sequence[Bound] = (),
    *,
    new_torch: bool = False,
) -> MinimalChange:
    """Lock the installed vLLM with every version that can stay.

    `added` are further requirements, and `declared` the ranges in the user's own files, which are
    met if possible. `new_torch` says that this machine cannot run the installed build of torch.
    """
    assert old.vllm
    staying = _able_to_stay(old, resolver.platform.python, new_torch)
    builds = _torch_builds(old, staying, resolver)
    resolver = resolver._replace(torch_builds=builds)
    if builds.variant and "torch" not in staying:
        # Those from the default index are for another CUDA than the torch that comes.
        staying = {
            n: d for n, d in staying.items() if n not in ON_PYTORCHS_INDEX or is_special_build(d)
        }
    vllm = _vllm_requirement(old.vllm, "vllm" in staying, again)
    wanted = {n: r for aim in old.aims for n, r in aim.wanted.items() if n != "vllm"}
    # Those that must move are named, so that uv gives them the newest that fits, and first.
    moving = [n for n in wanted if n in old.packages and not n.startswith("nvidia-")]
    preferences = [Bound(name, range_) for name, range_ in wanted.items() if range_]
    preferences += [Bound(n, range_) for n, range_ in builds.ceilings().items() if n not in staying]
    preferences += declared
    preferred = {
        name: package.version if name in staying else public_version(package.version)
        for name, package in old.packages.items()
        if parse_version(package.version) and (name in staying or name not in TORCH_FAMILY)
    }
    with tempfile.TemporaryDirectory() as scratch:
        for package in staying.values():
            write_metadata_wheel(package, Path(scratch))

        def solve(bounds: list[Bound]) -> Versions:
            asked = [vllm, *added, *moving, *additions(bounds)]
            return resolver.versions(asked, map(str, bounds), preferred, Path(scratch))

        outcome = within_bounds(
            solve,
            partial(concerns_this_vllm, old.snapshot),
            preferences=list(dict.fromkeys([*preferences, *_what_the_users_packages_need(old)])),
            staying={name: package.version for name, package in staying.items()},
        )
    versions = {**outcome.versions, "vllm": old.vllm.version}
    same = {
        name: package
        for name, package in staying.items()
        if name in versions and Version(versions[name]) == Version(package.version)
    }
    pins = {name: Pin(name, version).strict for name, version in versions.items()} | {"vllm": vllm}
    found = resolver.find_wheels([pin for name, pin in pins.items() if name not in same])
    found |= resolver.find_available_wheels(
        [pins[n] for n, d in same.items() if not is_special_build(d)]
    )
    # `==1.0` also matches 1.0+other.
    found = {
        name: package
        for name, package in found.items()
        if name not in same or Version(package.version) == Version(same[name].version)
    }
    lock = resolver.lock(found, f"vLLM {old.vllm.version}, with every version that can stay")
    builds.require_all(lock.pins, same)
    return MinimalChange(
        lock.noting(*outcome.notes), tuple(d for n, d in same.items() if n not in found)
    )


def _able_to_stay(old: InstalledPackages, python: str, new_torch: bool) -> dict[str, Distribution]:
    afresh = {name for aim in old.aims for name in (*aim.afresh, *aim.unwanted)}
    pin, torch = pinned_torch(old.snapshot), old.packages.get("torch")
    if (
        new_torch
        or "torch" in afresh
        or (pin and torch and not satisfies(torch.version, f"=={pin}"))
    ):
        afresh |= {
            n for n in TORCH_FAMILY if n in old.packages and _goes_with_torch(old.packages[n])
        }
    return {
        name: package
        for name, package in old.packages.items()
        if name not in afresh and parse_version(package.version) and old.survives(package, python)
    }


def _torch_builds(
    old: InstalledPackages, staying: Collection[str], resolver: Resolver
) -> TorchBuilds:
    """Find where those of torch's packages that cannot stay have to come from."""
    assert old.vllm
    machine, sources, torch = (
        resolver.platform.machine,
        resolver.uv.sources,
        old.packages.get("torch"),
    )
    if torch and "torch" in staying:
        moves = any(name in old.packages and name not in staying for name in ON_PYTORCHS_INDEX)
        return builds_beside_torch(torch.version, machine, sources) if moves else TorchBuilds()
    return builds_for_vllm(old.vllm.version, pinned_torch(old.snapshot), machine, sources)


def _goes_with_torch(package: Distribution) -> bool:
    return package.name == "torch" or "+" in package.version


def _vllm_requirement(vllm: Distribution, stays: bool, again: tuple[str, ...]) -> str:
    source = vllm.source or ""
    if stays or not is_special_build(vllm):
        return f"vllm=={vllm.version}"
    if source.endswith(".whl") and ("://" in source or Path(source).is_file()):
        return f"vllm @ {source if '://' in source else Path(source).as_uri()}"
    release = Version(vllm.version).base_version if vllm.origin != "index" else vllm.version
    raise RepairError(
        f"this vLLM {vllm.version} is a build of its own, which cannot be carried over or fetched "
        "again, and fix drops none unasked",
        next_steps=[
            Instructions("Replace it with a published build", ((*again, "--vllm", release),))
        ],
    )


def _what_the_users_packages_need(old: InstalledPackages) -> Iterator[Bound]:
    """The requirements of the user's other packages that are met now, and so must stay met."""
    for name in sorted(old.packages.keys() - old.of_vllm):
        for requirement in requirements_of(old.snapshot, old.packages[name]):
            present = old.packages.get(requirement.name)
            is_met = present and satisfies(present.version, requirement.specifier)
            if is_met and requirement.specifier and requirement.name in old.of_vllm:
                yield Bound(requirement.name, str(requirement.specifier))
