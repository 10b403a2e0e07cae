"""A package that vLLM needs, directly or not, is missing or has a version that is ruled out.

It is an error if vLLM cannot be imported without the package, or if the package that
requires it checks the version on import. Otherwise it may well run, and it is a warning.
Conflicts among packages that vLLM does not need are not reported. Nor is a later NCCL than
torch pins, which vLLM's own image installs on purpose.

Seen as: `No module named ...`, `... is required for a normal functioning of this module`
Remedy: install a version that meets every requirement.
Source: `Requires-Dist` in each distribution's metadata, and `doctor/data/usage.py`.
"""

import re
from collections.abc import Iterator

from doctor.analysis.drift import joined
from doctor.analysis.link_faults import known_faults_of
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.owners import MODEL_CODE, SCRIPT, owner_of
from doctor.analysis.logs.refusals import refusal_of
from doctor.analysis.packages import (
    DeclaredRequirement,
    installed,
    on_index,
    parse_version,
    require_all_metadata,
    requirement_of,
    satisfies,
    undeclared,
    vllm_requirements,
)
from doctor.analysis.torch_abi import torch_is_off_pin
from doctor.causes.binaries import companion_abi_mismatch, cuda_runtime_missing, library_shadowing
from doctor.causes.packages import (
    dependency_drift,
    numpy_abi,
    transformers_too_new,
    transformers_too_old,
)
from doctor.data.usage import (
    ENFORCED_AT_IMPORT,
    NEEDED_AT_START,
    STOPPED_BY_UNDECLARED,
    TORCH_FAMILY,
    USED_WHEN_PRESENT,
)
from doctor.findings import Cause, Clue, Finding, Match, Priority, Role, Severity, Tag
from doctor.findings.finding import Follows
from doctor.remedies.actions import Remedy, RunDoctor
from doctor.remedies.packages import require
from doctor.remedies.torch import restore_torch
from doctor.snapshot.model import Snapshot
from doctor.symptoms.imports import FAILED_IMPORT

cause = Cause(
    "requirement-conflict",
    __doc__,
    order=180,
    tags=Tag.FIXED_BY_PACKAGES | Tag.BREAKS_IMPORT,
    priority=Priority.INSTALLER,
)


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    packages = installed(snapshot)
    requirements = vllm_requirements(snapshot)
    unmet: dict[str, list[DeclaredRequirement]] = {}
    for requirement in requirements:
        present = packages.get(requirement.name)
        if present and requirement.allows(present.version):
            continue
        if present and _is_later_nccl(
            requirement.name, str(requirement.specifier), present.version
        ):
            continue
        # vLLM's own range for transformers has two rules to itself.
        if not (present and (requirement.owner.name, requirement.name) == ("vllm", "transformers")):
            unmet.setdefault(requirement.name, []).append(requirement)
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
            _meet(snapshot, name, [d for d in requirements if d.name == name], broken, unmet),
            follows=_causes(snapshot, broken),
        )
    require_all_metadata(snapshot)


@cause.signature(
    "which is incompatible",
    "has requirement",
    "is installed",
    example="vllm 0.9.1 requires torch==2.7.0, but you have torch 2.8.0 which is incompatible.",
)
def _unmet(ctx: MatchContext) -> Match | None:
    found = re.search(
        r"`?([\w.-]+)`?(?: \S+)? (?:requires|has requirement) `?([\w.-]+)([^`]{0,80}?)`?, but",
        ctx.entry.text,
    )
    # What other tools in the environment require does not affect vLLM.
    if not found or found[1].lower() not in {"vllm", *NEEDED_AT_START, *USED_WHEN_PRESENT}:
        return None
    present = ctx.find(r"but (?:you have \S+ |`)(\d[\d.]*\d)") or ""
    if _is_later_nccl(found[2], found[3].partition(";")[0], present):
        return None
    stops_vllm = found[1] == "vllm" or (found[1] in TORCH_FAMILY and found[2] == "torch")
    return Match(
        f"{found[1]} requires {found[2]}{found[3]}, and another version is installed",
        Remedy("Install versions that meet every requirement", [RunDoctor("fix")]),
        role=None if stops_vllm else Role.WARNING,
    )


cause.fixed_signature(
    "is required for a normal functioning of this module",
    "pydantic-core version",
    example="ImportError: tokenizers>=0.21 is required for a normal functioning of this module",
    title="A package checks its own requirements as it is imported, and one is not met",
    remedy=Remedy("Install a version within the range that the error names", [RunDoctor("check")]),
)


cause.fixed_signature(
    "have conflicting dependencies",
    "ResolutionImpossible",
    "requirements are unsatisfiable",
    "No solution found when resolving",
    "The conflict is caused by",
    example="ERROR: ResolutionImpossible",
    title="The installer found no versions that meet every requirement",
    remedy=Remedy(
        "Give vLLM a venv of its own, and let it choose torch and the other versions",
        [RunDoctor("fix")],
    ),
    role=Role.GENERIC,
)


@cause.symptom(FAILED_IMPORT, "not-installed", example="ModuleNotFoundError: No module named 'zmq'")
def _not_installed(ctx: MatchContext, clue: Clue[str]) -> Match:
    advice = "Install the package that has it, in the version that vLLM requires"
    title = f"{clue.user or 'The program'} imports {clue.name}, which is not installed"
    return Match(title, Remedy(advice, [RunDoctor("check")]))


@cause.symptom(
    FAILED_IMPORT,
    "torch-family",
    example="AttributeError: module 'torch' has no attribute 'accelerator'",
)
def _other_torch(ctx: MatchContext, clue: Clue[str]) -> Match:
    return dependency_drift.lacks_a_name(ctx, clue)


def _is_later_nccl(name: str, specifier: str, version: str) -> bool:
    """vLLM's own image overrides torch's pin so (`UV_OVERRIDE` in its `docker/Dockerfile`)."""
    pin, present = parse_version(specifier.strip().removeprefix("==")), parse_version(version)
    is_later = pin and present and present.major == pin.major and present > pin
    return name.startswith("nvidia-nccl") and bool(is_later)


def _causes(snapshot: Snapshot, requirements: list[DeclaredRequirement]) -> Follows:
    """Other findings that show the same conflict at work."""
    names = {requirement.name for requirement in requirements}
    involved = names | {requirement.owner.name for requirement in requirements}
    if names.issubset(TORCH_FAMILY) and torch_is_off_pin(snapshot):
        return (Tag.WRONG_TORCH,)
    if all(name.startswith("nvidia-") for name in names):
        return (cuda_runtime_missing.cause, library_shadowing.cause)
    faults = known_faults_of(snapshot, "companion-abi")
    if any(fault.binary.package in involved for fault in faults):
        return (companion_abi_mismatch.cause,)
    if names == {"numpy"}:
        return (numpy_abi.cause,)
    # Both a requirement of transformers, and one of vLLM's that this transformers contradicts.
    by_transformers = all(requirement_of(snapshot, "transformers", name) for name in names)
    present = all(name in installed(snapshot) for name in names)
    return (
        (transformers_too_new.cause, transformers_too_old.cause)
        if by_transformers and present
        else ()
    )


def _lines(requirements: list[DeclaredRequirement]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_line, requirements)))


def _meet(
    snapshot: Snapshot,
    name: str,
    requirements: list[DeclaredRequirement],
    broken: list[DeclaredRequirement],
    unmet: dict[str, list[DeclaredRequirement]],
) -> Remedy:
    own = [
        requirement
        for requirement in requirements
        if requirement.owner.name == "vllm" and requirement.specifier
    ]
    if name == "torch" and torch_is_off_pin(snapshot):
        return restore_torch(snapshot)
    if any(requirement.pin for requirement in own) and broken[0].owner.name != "vllm":
        # vLLM's pin stays, so it is the package that wants otherwise that has to move.
        other = broken[0].owner.name
        wanted = {other: _joined(unmet.get(other, [])), name: _joined(own)}
        return require(snapshot, f"Move {other} to a version that accepts {own[0]}", wanted)
    # Others that disagree are for the installer to move.
    specifier = _joined(own + broken)
    return require(snapshot, f"Install a {name} that meets the requirement", {name: specifier})


def _missing(snapshot: Snapshot, absent: dict[str, list[DeclaredRequirement]]) -> Finding:
    vllm, required = installed(snapshot)["vllm"], set(NEEDED_AT_START)
    unlisted = {
        d.name for requirements in absent.values() for d in requirements if _is_undeclared(d)
    }
    if satisfies(vllm.version, STOPPED_BY_UNDECLARED):
        required |= unlisted
    names = sorted(absent, key=lambda name: (name not in required, name))
    requirements = [requirement for name in names for requirement in absent[name]]
    listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    wanted = {name: _joined(absent[name]) for name in names}
    if len(names) > 3 and on_index(vllm):
        # Asking for vLLM brings them all, with their extras.
        wanted = {"vllm": f"=={vllm.version}"} | dict.fromkeys(sorted(unlisted), "")
    return Finding(
        Severity.error_if(names[0] in required),
        f"Required but not installed: {listed}",
        _lines(requirements),
        require(snapshot, "Install what is missing", wanted),
        follows=_causes(snapshot, requirements),
    )


def _line(requirement: DeclaredRequirement) -> str:
    line = f"{requirement.owner.name} {requirement.owner.version} requires {requirement}"
    return line + (", though its metadata does not say so" if _is_undeclared(requirement) else "")


def _joined(requirements: list[DeclaredRequirement]) -> str:
    return joined(*(str(requirement.specifier) for requirement in requirements))


def _is_undeclared(requirement: DeclaredRequirement) -> bool:
    return undeclared(requirement.owner.name, requirement.owner.version) == requirement.name


@cause.inference(
    example="ImportError: Please install bitsandbytes>=0.45.3 via `pip install "
    "bitsandbytes>=0.45.3` to use bitsandbytes quantizer.",
    role=Role.GENERIC,
    priority=Priority.DEPENDENCY,
)
def _needs_a_package(ctx: MatchContext) -> Match | None:
    refusal = refusal_of(ctx)
    is_import = ctx.entry.exception in ("ImportError", "ModuleNotFoundError")
    asks = ctx.says(
        "pip install", "please install", "module was not found", "requires installation"
    )
    # What asks for vLLM itself, and not for one of its extras, is another program.
    of_another = is_import and not ctx.says("vllm")
    if not (asks and (refusal or of_another or ctx.says("install vllm["))):
        return None
    advice = "Install what the error names, together with vllm at its present version"
    title = "A feature of this launch needs a package that is missing or too old"
    return Match(title, Remedy(advice), refusal.evidence if refusal else ())


@cause.inference(
    example="ModuleNotFoundError: No module named 'timm'",
    example_frame="/m/transformers_modules/zebra/modeling.py:<module>",
    priority=Priority.MISSING_MODULE,
)
def _other_module_is_missing(ctx: MatchContext) -> Match | None:
    """What the user's own script lacks may as well be another file of theirs."""
    module, user = ctx.find(r"No module named '(\w+)'"), owner_of(ctx)
    is_its_own = ctx.entry.exception == "ModuleNotFoundError" or ctx.entry.text.startswith("No mod")
    if not (module and is_its_own) or user == SCRIPT:
        return None
    who = "The model's own code" if user == MODEL_CODE else user or "The program"
    advice = "Install the package that has it, together with vllm at its present version"
    return Match(f"{who} imports {module}, which is not installed", Remedy(advice))
