"""From an inspected environment and a request to a plan. Nothing is written."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from doctor.findings import Finding, Tag
from doctor.remedies.actions import Fix
from doctor.remedies.render.rebuild import package_goals
from doctor.repair.carry_over import carry_over
from doctor.repair.cuda.compiler import cuda_of, with_compiler
from doctor.repair.cuda.supply import TOOLKIT
from doctor.repair.findings import calls_for_packages, roots
from doctor.repair.inspection import InspectedEnv
from doctor.repair.installed_packages import InstalledPackages, described
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.locks.lock import Lock
from doctor.repair.own_files import own_files
from doctor.repair.plan import (
    CudaParts,
    InPlace,
    NewVenv,
    PackageChange,
    Plan,
    StackRequest,
    VariableChange,
)
from doctor.repair.planning_in_place import plan_in_place
from doctor.repair.select_stack import StackSelector
from doctor.repair.stack_steps import SelectedStack
from doctor.repair.venvs.access import lost_access, read_access, refuse_to_lock_out
from doctor.repair.venvs.accounts import owner_to_act_for, require_usable_by
from doctor.repair.venvs.destination import Destination

_UNPACKED_PER_DOWNLOADED = 2.2
"""The venvs of cu121 and cu130 are 2.06 and 2.17 times the size of their wheels."""


def needs_packages(
    inspected: InspectedEnv, request: StackRequest, old: InstalledPackages | None
) -> bool:
    """Whether the request or the findings call for a new venv, and not only for variables."""
    if (
        request.names_a_stack
        or request.asks_for_more
        or not old
        or request.python not in (None, old.python)
    ):
        return True
    if not old.vllm:
        # One that is imported with no metadata, as a checkout on PYTHONPATH, is a local build.
        return not (inspected.snapshot.vllm.value and inspected.snapshot.vllm.value.extensions)
    return any(map(calls_for_packages, roots(inspected.report)))


def make_plan(
    place: Destination,
    inspected: InspectedEnv,
    old: InstalledPackages | None,
    builder: LockBuilder,
    selector: StackSelector,
    *,
    rebuilding: bool,
) -> Plan:
    """Work out what `fix` would do, and change nothing."""
    found = roots(inspected.report)
    ours = [finding for finding in found if calls_for_packages(finding)]
    plan = Plan(
        str(place.venv),
        place.is_examined,
        None,
        _variables(place, inspected),
        unfixable=tuple(found),
    )
    if place.is_examined and not rebuilding:
        return plan
    chosen = selector.choose(old, inspected.report)
    lock = chosen.lock.for_python(chosen.python.version, builder.machine.architecture)
    kept = {package.name: package.version for package in chosen.kept}
    cuda = CudaParts(chosen.compat)
    if selector.request.nvcc or _outgrows_its_toolkit(place, old, kept | lock.versions):
        lock, nvcc = with_compiler(lock, kept, builder.resolver(chosen.python.version))
        cuda = cuda._replace(nvcc=nvcc)
    chosen = chosen._replace(lock=lock)
    notes = [*chosen.warnings, *lock.notes]
    plan = plan._replace(cuda=cuda, stack=kept | lock.versions)
    if place.file_by_file:
        assert old
        in_place, unmet = plan_in_place(old, lock, kept, ours)
        if not (in_place.incoming.pins or in_place.outgoing or any(cuda)):
            return plan._replace(notes=chosen.warnings)
        plan, notes = plan._replace(in_place=in_place), notes + unmet
    else:
        new = _new_venv(place, old, chosen, builder)
        if not place.is_examined or _is_worth_building(new, ours):
            plan = plan._replace(new=_with_what_is_carried(new, place, old, builder))
        elif any(cuda) and old and old.site:
            plan = plan._replace(
                in_place=InPlace(f"{place.venv}/bin/python", str(old.site), replace(lock, pins=()))
            )
        else:
            return plan._replace(notes=chosen.warnings)
    # With another stack, what was found of the old one's kernels says nothing of the new one.
    lifted = chosen.compat or not chosen.is_smallest
    gone = [
        f
        for f in found
        if f in ours
        or (Tag.INCOMPATIBLE_MACHINE in f.tags and lifted)
        or (cuda.nvcc and Fix(("--nvcc",)) in f.remedy.actions)
    ]
    return plan._replace(
        clears=tuple(f for f in gone if place.is_examined),
        unfixable=tuple(f for f in found if f not in gone and place.is_examined),
        notes=tuple(notes),
    )


def _outgrows_its_toolkit(
    place: Destination, old: InstalledPackages | None, stack: Mapping[str, str]
) -> bool:
    """An earlier `--nvcc` has set `CUDA_HOME` to links into the wheels of the old CUDA."""
    if not (old and place.is_examined and (place.venv / TOOLKIT).is_dir()):
        return False
    return cuda_of({name: d.version for name, d in old.packages.items()}) != cuda_of(stack)


def _with_what_is_carried(
    new: NewVenv, place: Destination, old: InstalledPackages | None, builder: LockBuilder
) -> NewVenv:
    if place.is_examined:
        new = _with_access(new, place.venv)
    if old is None:
        return new
    builder.say("Looking for files that were added or changed")
    files = own_files(old, new)
    return new._replace(own_files=files.copied, not_carried=files.not_carried)


def _variables(place: Destination, inspected: InspectedEnv) -> tuple[VariableChange, ...]:
    """A venv elsewhere must not be pointed at the libraries of the one that it came from."""
    source = place.source.environment if place.source and not place.is_examined else None
    return tuple(
        change
        for change in inspected.variables
        if not (source and any(f"{source}/" in value for value in change.values.values()))
    )


def _new_venv(
    place: Destination, old: InstalledPackages | None, chosen: SelectedStack, builder: LockBuilder
) -> NewVenv:
    python, lock = chosen.python.version, chosen.lock
    nearest = next(folder for folder in place.venv.parents if folder.exists())
    new = NewVenv(
        lock,
        python,
        chosen.python.path,
        python_before=old.python if old and place.is_examined else None,
        changes=tuple(PackageChange(pin.name, None, pin.version) for pin in lock.pins),
        carried=(),
        left_out=(),
        disk_needed=int(lock.download * _UNPACKED_PER_DOWNLOADED),
        disk_free=shutil.disk_usage(nearest).free,
    )
    if old is None:
        return new
    resolver = builder.resolver(python)
    stack = lock.versions | {package.name: package.version for package in chosen.kept}
    carried, fetched, left_out = carry_over(old, stack, resolver, keep_all=chosen.is_smallest)
    pins = sorted([*lock.pins, *resolver.lock(fetched, "").pins], key=lambda pin: pin.name)
    lock, carried = replace(lock, pins=tuple(pins)), (*chosen.kept, *carried)
    accounted = {package.name for package in (*carried, *(out.package for out in left_out))}
    return new._replace(
        lock=lock,
        changes=tuple(sorted(_changes(old, lock, accounted))),
        carried=carried,
        left_out=left_out,
    )


def _with_access(new: NewVenv, venv: Path) -> NewVenv:
    """Add what becomes of the venv's permissions, or raise if a user of it would be locked out."""
    access = read_access(venv)
    refuse_to_lock_out(venv, access)
    if (owner := owner_to_act_for(venv)) and new.interpreter:
        require_usable_by(owner, new.interpreter)
    return new._replace(
        lost_access=tuple(lost_access(venv, access, new.interpreter)),
        shares_cache=access.shares_files_with_cache(),
    )


def _changes(old: InstalledPackages, lock: Lock, accounted: set[str]) -> Iterator[PackageChange]:
    for pin in lock.pins:
        before = old.packages.get(pin.name)
        if before is None:
            yield PackageChange(pin.name, None, pin.version)
        elif not old.is_the_wheel_of(before, pin):
            yield PackageChange(pin.name, described(before), pin.version)
    for name in old.packages.keys() - lock.versions.keys() - accounted:
        if old.is_own(old.packages[name]):
            yield PackageChange(name, described(old.packages[name]), None)


def _is_worth_building(new: NewVenv, findings: Sequence[Finding]) -> bool:
    if new.changes or new.left_out or new.python != new.python_before:
        return True
    afresh = {name for f in findings for goals in package_goals(f.remedy) for name in goals.afresh}
    mended = Tag.FIXED_BY_REINSTALL
    if "vllm" in new.lock.versions:
        mended |= Tag.FIXED_BY_VLLM_WHEEL
    return any(f.tags & mended for f in findings) or not afresh.isdisjoint(new.lock.versions)
