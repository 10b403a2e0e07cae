"""Requirements of vLLM and of its dependencies that are not met."""

from __future__ import annotations

from collections.abc import Iterator

from doctor.analysis.drift import joined
from doctor.analysis.link_faults import known_faults_of
from doctor.analysis.packages import (
    DeclaredRequirement,
    installed,
    requirement_of,
    satisfies,
    undeclared,
    vllm_requirements,
)
from doctor.data.usage import (
    ENFORCED_AT_IMPORT,
    NEEDED_AT_START,
    STOPPED_BY_UNDECLARED,
    TORCH_FAMILY,
)
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.packages import install, on_index
from doctor.remedies.torch import WRONG_TORCH, restore_torch, torch_is_off_pin
from doctor.rules.rule import rule
from doctor.snapshot.model import Snapshot


@rule("requirement-conflict")
def requirement_conflict(snapshot: Snapshot) -> Iterator[Finding]:
    """A package that vLLM needs, directly or not, is missing or has a version that is ruled out.

    It is an error if vLLM cannot be imported without the package, or if the package that
    requires it checks the version on import. Otherwise it may well run, and it is a warning.
    Conflicts among packages that vLLM does not need are not reported.

    Seen as: `No module named ...`, `... is required for a normal functioning of this module`
    Remedy: install a version that meets every requirement.
    Source: `Requires-Dist` in each distribution's metadata, and `doctor/data/usage.py`.
    """
    packages = installed(snapshot)
    demands = vllm_requirements(snapshot)
    unmet: dict[str, list[DeclaredRequirement]] = {}
    for demand in demands:
        present = packages.get(demand.name)
        if present and demand.allows(present.version):
            continue
        # vLLM's own range for transformers has two rules to itself.
        if not (present and (demand.owner.name, demand.name) == ("vllm", "transformers")):
            unmet.setdefault(demand.name, []).append(demand)
    absent = {name: unmet.pop(name) for name in list(unmet) if name not in packages}
    # One finding, and one command, however many are missing.
    if absent:
        yield _missing(snapshot, absent)
    for name, broken in unmet.items():
        version, first = packages[name].version, broken[0]
        enforced = any(name in ENFORCED_AT_IMPORT.get(d.owner.name, ()) for d in broken)
        yield Finding(
            Severity.error_if(enforced),
            f"{first.owner.name} requires {first}, but {version} is installed",
            _lines(broken),
            _meet(snapshot, name, [d for d in demands if d.name == name], broken, unmet),
            follows=_causes(snapshot, broken),
        )


def _lines(demands: list[DeclaredRequirement]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_line, demands)))


def _line(demand: DeclaredRequirement) -> str:
    line = f"{demand.owner.name} {demand.owner.version} requires {demand}"
    return line + ", though its metadata does not say so" * _is_undeclared(demand)


def _is_undeclared(demand: DeclaredRequirement) -> bool:
    return undeclared(demand.owner.name, demand.owner.version) == demand.name


def _missing(snapshot: Snapshot, absent: dict[str, list[DeclaredRequirement]]) -> Finding:
    vllm, vital = installed(snapshot)["vllm"], set(NEEDED_AT_START)
    unlisted = {d.name for demands in absent.values() for d in demands if _is_undeclared(d)}
    if satisfies(vllm.version, STOPPED_BY_UNDECLARED):
        vital |= unlisted
    names = sorted(absent, key=lambda name: (name not in vital, name))
    demands = [demand for name in names for demand in absent[name]]
    listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    wanted = {name: _joined(absent[name]) for name in names}
    if len(names) > 3 and on_index(vllm):
        # Asking for vLLM brings them all, with their extras.
        wanted = {"vllm": f"=={vllm.version}"} | dict.fromkeys(sorted(unlisted), "")
    return Finding(
        Severity.error_if(names[0] in vital),
        f"Required but not installed: {listed}",
        _lines(demands),
        install(snapshot, "Install what is missing", wanted),
        follows=_causes(snapshot, demands),
    )


def _joined(demands: list[DeclaredRequirement]) -> str:
    return joined(*(str(demand.specifier) for demand in demands))


def _meet(
    snapshot: Snapshot,
    name: str,
    demands: list[DeclaredRequirement],
    broken: list[DeclaredRequirement],
    unmet: dict[str, list[DeclaredRequirement]],
) -> Remedy:
    own = [demand for demand in demands if demand.owner.name == "vllm" and demand.specifier]
    if name == "torch" and torch_is_off_pin(snapshot):
        return restore_torch(snapshot)
    if any(demand.pin for demand in own) and broken[0].owner.name != "vllm":
        # vLLM's pin stays, so it is the package that wants otherwise that has to move.
        other = broken[0].owner.name
        wanted = {other: _joined(unmet.get(other, [])), name: _joined(own)}
        return install(snapshot, f"Move {other} to a version that accepts {own[0]}", wanted)
    # Others that disagree are for the installer to move.
    specifier = _joined(own + broken)
    return install(snapshot, f"Install a {name} that meets the requirement", {name: specifier})


def _causes(snapshot: Snapshot, demands: list[DeclaredRequirement]) -> tuple[str, ...]:
    """Other findings that show the same conflict at work."""
    names = {demand.name for demand in demands}
    involved = names | {demand.owner.name for demand in demands}
    if names.issubset(TORCH_FAMILY) and torch_is_off_pin(snapshot):
        return WRONG_TORCH
    if all(name.startswith("nvidia-") for name in names):
        return ("cuda-runtime-missing", "library-shadowing")
    faults = known_faults_of(snapshot, "companion-abi-mismatch")
    if any(fault.binary.package in involved for fault in faults):
        return ("companion-abi-mismatch",)
    if names == {"numpy"}:
        return ("numpy-abi",)
    # Both a requirement of transformers, and one of vLLM's that this transformers contradicts.
    by_transformers = all(requirement_of(snapshot, "transformers", name) for name in names)
    present = all(name in installed(snapshot) for name in names)
    return ("transformers-too-new", "transformers-too-old") * (by_transformers and present)
