"""Installations that are damaged, incomplete, or made for another Python."""

from __future__ import annotations

from collections.abc import Iterator

from doctor.analysis.drift import known_bounds
from doctor.analysis.link_faults import (
    Fault,
    cannot_load,
    evidence,
    file_name,
    grouped,
    known_faults_of,
    short_path,
    worst,
)
from doctor.analysis.packages import (
    installed,
    overwritten_wheels,
    parse_version,
    requirement_of,
    satisfies,
    vllm_dependency_names,
    vllm_distribution,
)
from doctor.analysis.stack import describe_vllm, require_nvidia, vllm_is_shadowed
from doctor.data.cuda import RECOMMENDED_PYTHON
from doctor.data.usage import ENFORCED_AT_IMPORT, NEEDED_AT_START
from doctor.findings import Finding, Remedy, Severity
from doctor.remedies.environments import new_venv, recommended
from doctor.remedies.packages import on_index, reinstall, reinstall_nvidia_wheels, set_aside
from doctor.rules.rule import rule
from doctor.snapshot.linkage import MissingLibrary, Unreadable
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution, MissingFiles


@rule("extension-missing")
def extension_missing(snapshot: Snapshot) -> Iterator[Finding]:
    """The compiled extension that vLLM loads at start is not there.

    Which one that is differs by release (`_C`, later `_C_stable_libtorch`), so it is read from
    the installed source.

    Seen as: `No module named 'vllm._C'`
    Remedy: reinstall the wheel, or build the checkout.
    Source: the imports at the top of `vllm/platforms/cuda.py`.
    """
    vllm = snapshot.vllm.require()
    require_nvidia(snapshot)
    present = {path.partition(".")[0] for path in vllm.extensions}
    missing = [name for name in vllm.required_extensions if name not in present]
    if missing:
        lines = [f"vllm/platforms/cuda.py imports vllm.{name}" for name in missing]
        lines.append(f"{vllm.path} has no such module for this Python")
        lines += [f"{name} was built for another Python" for name in vllm.foreign_extensions]
        yield Finding(
            Severity.ERROR,
            f"{describe_vllm(snapshot)} lacks its compiled extension {', '.join(missing)}",
            tuple(lines),
            reinstall(snapshot, "vllm"),
            follows=("source-shadowing",) * vllm_is_shadowed(snapshot)
            + ("vllm-missing", "python-unsupported"),
        )


@rule("python-unsupported")
def python_unsupported(snapshot: Snapshot) -> Iterator[Finding]:
    """This Python is outside the range that vLLM or torch was made for.

    Seen as: `requires a different Python`, `No module named 'torch._C'`
    Remedy: install vLLM in a new venv on a Python that it supports.
    Source: `Requires-Python` in vLLM's metadata, and the names of the compiled modules.
    """
    version = snapshot.interpreter.require().version
    vllm, torch = vllm_distribution(snapshot), snapshot.torch.value
    lines = []
    if vllm.requires_python and _excludes(vllm.requires_python, version):
        lines.append(f"vLLM's metadata requires Python {vllm.requires_python}")
    if torch and torch.foreign_module:
        lines.append(f"torch/{torch.foreign_module} was built for another Python")
    lines += evidence(known_faults_of(snapshot, "python-unsupported"))
    if lines:
        choices = (RECOMMENDED_PYTHON, "3.13", "3.11", "3.14", "3.10")
        allowed = [c for c in choices if not _excludes(vllm.requires_python or "", f"{c}.0")]
        python = allowed[0] if allowed else RECOMMENDED_PYTHON
        yield Finding(
            Severity.ERROR,
            f"This install of vLLM {vllm.version} does not support Python {version}",
            tuple(lines),
            new_venv(
                snapshot,
                f"Install it in a new venv on Python {python}",
                _same(snapshot, vllm),
                python,
            ),
        )


@rule("broken-install")
def broken_install(snapshot: Snapshot) -> Iterator[Finding]:
    """The environment is damaged: a dead interpreter, lost or corrupt files, or double metadata.

    An interrupted install, a full disk or an upgrade of the base Python leaves these behind.
    Only vLLM and what it requires are judged. Every module of vLLM is looked for; of the other
    packages, the shared objects and the top-level modules.

    Seen as: `invalid ELF header`, `file too short`, `Bus error`, `Ignoring invalid distribution`
    Remedy: reinstall the damaged package.
    Source: each distribution's `RECORD` and `METADATA`.
    """
    if snapshot.interpreter.state == "absent":
        yield _dead_interpreter(snapshot)
        return
    ours = vllm_dependency_names(snapshot)
    yield from _bad_metadata(snapshot, ours)
    faults = known_faults_of(snapshot, "broken-install")
    damaged = grouped((fault for fault in faults if fault.severity is not Severity.INFO), _owner)
    for package, faults in damaged.items():
        dependency = package in NEEDED_AT_START and package != "torch"
        severity = Severity.ERROR if dependency else worst(faults)
        yield _damaged(snapshot, package, severity, evidence(faults))
    for files in snapshot.missing_files.require():
        if files.package in ours and files.package not in damaged:
            yield from _incomplete(snapshot, files)
    yield from _overwritten(snapshot, ours)
    yield from _vllm_is_gone(snapshot)
    yield from _torch_is_gone(snapshot)


def _damaged(
    snapshot: Snapshot, package: str, severity: Severity, lines: tuple[str, ...]
) -> Finding:
    title = f"{package} has a damaged or incomplete library"
    return Finding(severity, title, lines, reinstall(snapshot, package))


def _incomplete(snapshot: Snapshot, files: MissingFiles) -> Iterator[Finding]:
    package = files.package
    vital = package == "vllm" or package in NEEDED_AT_START
    if files.damaged:
        lines = tuple(map(cannot_load, files.damaged))
        yield _damaged(snapshot, package, Severity.error_if(vital), lines)
        return
    if not files.count:
        return
    yield Finding(
        Severity.error_if(vital and files.entry_point_missing),
        f"{package} has lost {files.count} of its files",
        tuple(
            f"{short_path(path)} is listed in its RECORD, and is gone" for path in files.examples
        ),
        reinstall(snapshot, package),
        follows=("extension-missing",) * (package == "vllm")
        + ("cuda-runtime-missing",) * package.startswith("nvidia-"),
    )


def _overwritten(snapshot: Snapshot, ours: frozenset[str]) -> Iterator[Finding]:
    # Two wheels that are both required were made to be installed together.
    lost = {
        wheel: file
        for wheel, file in overwritten_wheels(snapshot).items()
        if wheel in ours and file.by not in ours
    }
    if lost:
        yield Finding(
            Severity.WARNING,
            "NVIDIA libraries were overwritten by wheels for another CUDA",
            tuple(f"{short_path(f.path)} is from {f.by}, not {wheel}" for wheel, f in lost.items()),
            reinstall_nvidia_wheels(snapshot, next(iter(lost))),
            follows=("library-shadowing", "torch-abi-mismatch"),
        )


def _excludes(specifier: str, version: str) -> bool:
    try:
        return satisfies(version, specifier) is False
    except ValueError:
        return False


def _same(snapshot: Snapshot, vllm: Distribution) -> tuple[str, ...]:
    if not on_index(vllm) and not vllm.source:
        return ("vllm",)
    bounds = (name + bound for name, bound in known_bounds(snapshot).items())
    return (vllm.source or f"vllm=={vllm.version}", *bounds)


def _owner(fault: Fault) -> str:
    problem = fault.problem
    if isinstance(problem, Unreadable) and problem.package:
        return problem.package
    if isinstance(problem, MissingLibrary) and problem.wheel:
        return problem.wheel
    return fault.binary.package


def _dead_interpreter(snapshot: Snapshot) -> Finding:
    target = snapshot.target.require()
    lines = [snapshot.interpreter.reason]
    lines += [f"The venv was made with Python {target.created_with}"] * bool(target.created_with)
    if "PYTHONHOME" in snapshot.env.require():
        lines.append(f"PYTHONHOME is {snapshot.env.require()['PYTHONHOME']}")
        remedy = Remedy("Let Python find its own library", (("unset", "PYTHONHOME"),))
    else:
        release = recommended(snapshot) if snapshot.driver.value else None
        summary = "Put that Python back, or start again in a new venv"
        remedy = new_venv(snapshot, summary, release.requirements if release else ("vllm",))
    return Finding(Severity.ERROR, f"{target.python} does not start", tuple(lines), remedy)


def _vllm_is_gone(snapshot: Snapshot) -> Iterator[Finding]:
    """For an editable install whose checkout has moved, which no RECORD would show."""
    imports = snapshot.vllm_imports.require()
    listed = any(gone.package == "vllm" for gone in snapshot.missing_files.require())
    landing = imports.command
    is_shell = landing and landing.kind == "namespace" and landing.path == imports.installed
    if imports.installed and not listed and (landing is None or is_shell):
        yield Finding(
            Severity.ERROR,
            "vLLM is installed, but its code is gone",
            (f"Its metadata leads to {imports.installed}, which holds no package",),
            Remedy(f"Put the package back at {imports.installed}, or install vLLM again")
            if installed(snapshot)["vllm"].origin == "editable"
            else reinstall(snapshot, "vllm"),
        )


def _torch_is_gone(snapshot: Snapshot) -> Iterator[Finding]:
    """For a vLLM built on an existing torch, whose metadata does not ask for one."""
    if snapshot.vllm.value is None or snapshot.torch.state != "absent":
        return
    packages = installed(snapshot)
    listed = any(files.package == "torch" for files in snapshot.missing_files.require())
    conflict = "torch" not in packages and requirement_of(snapshot, "vllm", "torch")
    if "vllm" in packages and not listed and not conflict:
        lines = ("No package named torch is on the import path",)
        yield Finding(
            Severity.ERROR, "torch cannot be imported", lines, reinstall(snapshot, "torch")
        )


def _bad_metadata(snapshot: Snapshot, ours: frozenset[str]) -> Iterator[Finding]:
    copies: dict[tuple[str, str], list[Distribution]] = {}
    for distribution in snapshot.distributions.require():
        if distribution.name in ours:
            copies.setdefault((distribution.name, distribution.location), []).append(distribution)
    for (name, location), all_copies in copies.items():
        current = installed(snapshot).get(name)
        if current and current.location != location:
            continue
        if leftovers := [d.metadata_path for d in all_copies if d.is_leftover]:
            yield Finding(
                Severity.WARNING,
                f"A half-removed copy of {name} is left over",
                tuple(f"{path} remains from an interrupted uninstall" for path in leftovers),
                set_aside(Remedy("Set the leftover aside"), leftovers),
            )
        yield from _unsound(snapshot, name, [d for d in all_copies if not d.is_leftover])


def _unsound(snapshot: Snapshot, name: str, copies: list[Distribution]) -> Iterator[Finding]:
    unreadable = [d for d in copies if d.unreadable]
    # Debian ships one version's metadata twice, as dist-info and as egg-info.
    versions = sorted({d.version for d in copies})
    if not unreadable and len(versions) < 2:
        return
    demand = requirement_of(snapshot, "vllm", name)
    keep = max(
        copies,
        key=lambda d: (
            not d.unreadable,
            bool(demand and satisfies(d.version, demand.specifier)),
            parse_version(d.version) or parse_version("0"),
        ),
    )
    aside = [d.metadata_path for d in copies if d is not keep or d.unreadable]
    if len(versions) > 1:
        title = f"{name} is installed {len(copies)} times over: {', '.join(versions)}"
    else:
        title = f"The metadata of {name} cannot be read"
    lines = [
        f"{file_name(d.metadata_path)}: {d.unreadable or 'claims these files'}" for d in copies
    ]
    remedy = set_aside(reinstall(snapshot, name, keep), aside)
    # transformers looks these versions up in the metadata as it is imported.
    looked_up = name in ENFORCED_AT_IMPORT["transformers"]
    severity = Severity.error_if(looked_up and keep.unreadable)
    yield Finding(severity, title, (*lines, f"In {keep.location}"), remedy)
