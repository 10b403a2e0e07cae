"""Describe a plan to the environment's home, and add what the home answers."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from doctor.analysis.packages import parse_version, public_version, satisfies, undeclared
from doctor.causes.packages import dependency_drift, numpy_abi, transformers_too_new
from doctor.data.drift import IN_STEP, KNOWN_DRIFT
from doctor.findings import Finding
from doctor.remedies.render.rebuild import package_goals
from doctor.repair.homes.home import Home, StackChange
from doctor.repair.installed_packages import InstalledPackages, is_local_build
from doctor.repair.lock_builder import LockBuilder
from doctor.repair.locks.bounds import in_step_with
from doctor.repair.locks.lock import Pin, linux_markers
from doctor.repair.locks.wishes import Bound
from doctor.repair.plan import Plan, StackRequest
from doctor.snapshot.secrets import without_credentials

_NOT_IN_METADATA = tuple(m.cause.id for m in (dependency_drift, numpy_abi, transformers_too_new))


def with_home(
    plan: Plan,
    home: Home,
    old: InstalledPackages | None,
    request: StackRequest,
    builder: LockBuilder,
) -> Plan:
    """Return the plan with the edits that make it last."""
    installed = {n: d.version for n, d in old.packages.items()} if old else {}
    obsolete = frozenset(change.name for change in plan.changes if change.after is None)
    removed = obsolete.union(out.package.name for out in (plan.new.left_out if plan.new else ()))
    unwanted = removed.intersection(n for aim in (old.aims if old else ()) for n in aim.unwanted)
    versions = {n: v for n, v in {**installed, **plan.stack}.items() if n not in removed}
    stack = set(plan.stack) or ({"vllm", *old.of_vllm} & versions.keys() if old else set())
    moved = frozenset(change.name for change in plan.changes if change.after)
    if "vllm" not in versions or not parse_version(versions["vllm"]):
        return plan
    if old and old.vllm and is_local_build(old.vllm) and "vllm" not in moved:
        note = "The files that it is installed from are left alone, as its vLLM is a local build"
        return plan._replace(notes=(*plan.notes, note)) if moved else plan
    python = plan.new.python if plan.new else str(old and old.python)
    lock = plan.new.lock if plan.new else plan.in_place.incoming if plan.in_place else None
    pins = {pin.name: pin for pin in lock.pins} if lock else {}

    def pin(name: str) -> Pin:
        if name not in pins:
            resolver = builder.resolver(python)
            found = resolver.find_available_wheels([Pin(name, versions[name]).strict])
            pins[name] = next(iter(resolver.lock(found, "").pins), Pin(name, versions[name]))
        return replace(pins[name], url=without_credentials(pins[name].url))

    interpreter = (
        plan.new.interpreter
        if plan.new
        else builder.pythons.examined and builder.pythons.examined.path
    )
    answer = home.plan(
        StackChange(
            versions,
            frozenset(stack),
            moved,
            obsolete,
            unwanted,
            tuple(_bounds({n: versions[n] for n in stack}, () if "vllm" in moved else plan.clears)),
            request.packages,
            pin,
            linux_markers(python, builder.machine.architecture),
            interpreter or python,
        )
    )
    return plan._replace(
        edits=answer.edits, by_hand=answer.by_hand, notes=(*plan.notes, *answer.notes)
    )


def _bounds(versions: Mapping[str, str], mended: Sequence[Finding]) -> Iterator[Bound]:
    """The bounds that this stack keeps to, and that an installer would not know of."""
    vllm, named = public_version(versions["vllm"]), set()
    for drift in KNOWN_DRIFT:
        companion, hit = drift.only_with or ("vllm", "")
        applies = satisfies(vllm, drift.vllm) and satisfies(versions.get(companion, ""), hit)
        if drift.certain and applies and satisfies(versions.get(drift.package, ""), drift.bound):
            named.add(drift.package)
            yield Bound(drift.package, drift.bound, drift.effect)
    for finding in (finding for finding in mended if finding.id in _NOT_IN_METADATA):
        for name, specifier in (p for g in package_goals(finding.remedy) for p in g.wanted.items()):
            if name not in named and specifier and satisfies(versions.get(name, ""), specifier):
                named.add(name)
                yield Bound(name, specifier, "vLLM fails")
    for name in sorted(IN_STEP.keys() & versions.keys()):
        bound = in_step_with(name, versions)
        if bound and satisfies(versions[name], bound.specifier):
            yield bound
    for name, version in sorted(versions.items()):
        if needed := undeclared(name, version):
            yield Bound(needed, "", f"{name} cannot be imported", is_addition=True)
