"""What each target really holds, and whether it suits a machine."""

from doctor.analysis.packages import satisfies
from doctor.analysis.stacks.age import advisories_of
from doctor.analysis.stacks.choice import Needs, choose, newer_releases
from doctor.analysis.stacks.compatibility import (
    generations,
    incompatibilities,
    least_driver,
    machine_with_its_gpus,
)
from doctor.analysis.stacks.machine import Machine, machine_for_target
from doctor.analysis.stacks.release import Build, Release
from doctor.analysis.stacks.table import TABLE_ARCH, build_of, find_release, table
from doctor.data.advisories import Notice, advisories
from doctor.data.known_bugs import KNOWN_BUGS
from doctor.data.targets import NIGHTLY, TARGETS
from doctor.repair.locks.lock import Lock
from doctor.repair.stacks.rows import Newer, Overview, TargetRow
from doctor.repair.stacks.shipped import shipped_lock
from doctor.snapshot.cuda import dotted

_BUGS = tuple(Notice(bug.source, bug.versions, bug.summary) for bug in KNOWN_BUGS if bug.versions)


def overview(machine: Machine, nightly: Release | None = None) -> Overview:
    """Describe every target. The nightly's row is nearly empty unless its release is given."""
    rows = [_shipped(name, shipped_lock(name), machine) for name in TARGETS]
    if nightly:
        build = build_of(nightly)
        rows.append(_row(NIGHTLY, nightly, build, machine_with_its_gpus(build), machine))
    else:
        rows.append(TargetRow(NIGHTLY, why="its wheel is read when it is locked, or by --nightly"))
    auto, forward = (
        release.version
        if machine.gpus
        and machine.driver
        and (release := choose(machine, Needs(), with_compat=compat))
        else None
        for compat in (False, True)
    )
    forward = forward if forward != auto else None
    return Overview(table().made, tuple(rows), auto, forward, advisories().made)


def _shipped(name: str, lock: Lock, machine: Machine) -> TargetRow:
    release = find_release(lock.versions["vllm"])
    assert release
    row = _row(name, release, build_of(release), machine_for_target(TARGETS[name]), machine)
    found = newer_releases(TARGETS[name])
    newer = (r for r in table().releases if r.version in found)
    row = row._replace(
        newer=tuple(Newer(r.version, r.date[:10], tuple(found[r.version])) for r in newer)
    )
    row = row._replace(pythons=lock.pythons, glibc=dotted(lock.glibc) if lock.glibc else row.glibc)
    if machine.architecture != TABLE_ARCH:
        return row._replace(suits=False, why=f"it is locked for {TABLE_ARCH} only")
    if lock.glibc and machine.glibc and machine.glibc < lock.glibc:
        return row._replace(suits=False, why=f"this host has glibc {dotted(machine.glibc)}")
    return row


def _row(
    name: str, release: Release, build: Build, intended: Machine, machine: Machine
) -> TargetRow:
    torch, found = build.wheels.get("torch"), incompatibilities(build, machine)
    suits = not any(incompatibility.fatal for incompatibility in found)
    is_known = bool(machine.gpus and machine.driver) or not suits
    # Where it runs, newer GPUs than this machine's must not make it seem to need a newer driver.
    for_these_gpus = least_driver(build, machine) if suits and is_known else None
    driver = for_these_gpus or least_driver(build, intended, strict=True)
    missing = "the driver's CUDA version is not certain" if machine.gpus else "no GPU is visible"
    return TargetRow(
        name,
        release.version,
        release.pins.get("torch"),
        dotted(torch.cuda) if torch and torch.cuda else None,
        dotted(release.vllm.cuda) if release.vllm.cuda else None,
        driver.branch if driver else None,
        driver.cuda if driver else None,
        tuple(generations(build)),
        release.pythons,
        dotted(build.glibc),
        tuple(bug for bug in _BUGS if satisfies(release.version, bug.versions)),
        advisories_of(release.version),
        suits if is_known else None,
        found[0].reason if found else "" if is_known else missing,
        release.date[:10] or None,
    )
