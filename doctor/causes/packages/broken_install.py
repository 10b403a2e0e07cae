"""The environment is damaged: a dead interpreter, lost or corrupt files, or double metadata.

An interrupted install, a full disk or an upgrade of the base Python leaves these behind.
Only vLLM and what it requires are judged. Every module of vLLM is looked for; of the other
packages, the shared objects and the top-level modules.

Seen as: `invalid ELF header`, `file too short`, `Bus error`, `Ignoring invalid distribution`
Remedy: reinstall the damaged package.
Source: each distribution's `RECORD` and `METADATA`.
"""

from collections.abc import Iterator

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
from doctor.analysis.logs.context import MatchContext
from doctor.analysis.logs.paths import importer_of
from doctor.analysis.packages import (
    installed,
    overwritten_wheels,
    parse_version,
    require_all_metadata,
    requirement_of,
    satisfies,
    vllm_dependency_names,
)
from doctor.causes.binaries import (
    cuda_runtime_missing,
    extension_missing,
    library_shadowing,
    torch_abi_mismatch,
)
from doctor.data.libraries import is_driver_library
from doctor.data.usage import ENFORCED_AT_IMPORT, NEEDED_AT_START
from doctor.findings import Cause, Clue, Finding, Match, Priority, Role, Severity, Tag
from doctor.remedies.actions import Fix, Remedy, RunDoctor, UnsetInShell
from doctor.remedies.packages import move_aside, reinstall, reinstall_nvidia_wheels
from doctor.snapshot.linkage import MissingLibrary, Unreadable
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import Distribution, MissingFiles
from doctor.symptoms.extension import MISSING_VLLM_PART
from doctor.symptoms.imports import FAILED_IMPORT
from doctor.symptoms.loader import DAMAGED_LIBRARY_CUES, MISSING_LIBRARY, SHARED_OBJECT

cause = Cause(
    "broken-install",
    __doc__,
    order=70,
    tags=Tag.FIXED_BY_PACKAGES | Tag.FIXED_BY_REINSTALL | Tag.BREAKS_IMPORT | Tag.BREAKS_EXTENSION,
    priority=Priority.IMPORT,
)

_REINSTALL_IT = Remedy("Reinstall the package that has it", [RunDoctor("check")])


@cause.rule()
def check(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.interpreter.state == "absent":
        yield _dead_interpreter(snapshot)
        return
    ours = vllm_dependency_names(snapshot)
    yield from _bad_metadata(snapshot, ours)
    faults = known_faults_of(snapshot, "damaged")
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
    require_all_metadata(snapshot)


@cause.symptom(
    MISSING_LIBRARY,
    "wheel",
    example="OSError: /v/site-packages/a/liba.so: cannot open shared object file",
)
def _missing_file(ctx: MatchContext, clue: Clue[str]) -> Match:
    title = f"A file of {clue.package} is missing: {clue.name}"
    return Match(title, Remedy("Reinstall that package", [RunDoctor("check")]))


@cause.signature(
    *DAMAGED_LIBRARY_CUES,
    example="ImportError: libtorch_cpu.so: file too short",
    priority=Priority.MISSING_LIBRARY,
)
def _damaged_library(ctx: MatchContext) -> Match | None:
    path = ctx.find(rf"{SHARED_OBJECT}: ")
    if not path or is_driver_library(file_name(path)):
        return None
    return Match(f"{short_path(path)} is damaged", _REINSTALL_IT)


@cause.symptom(
    MISSING_VLLM_PART,
    "by-vllm",
    example="ModuleNotFoundError: No module named 'vllm.tasks'",
    example_frame="vllm/outputs.py:<module>",
)
def _vllm_lacks_its_own_part(ctx: MatchContext, clue: Clue[str]) -> Match:
    remedy = Remedy("Reinstall vLLM: its files are not those of one release", [RunDoctor("check")])
    return Match("The installed vLLM imports a part of itself that it lacks", remedy)


@cause.symptom(
    FAILED_IMPORT,
    "own-part",
    example="ImportError: cannot import name 'Kernel' from 'triton.runtime'",
    example_frame="triton/__init__.py:<module>",
)
def _lacks_its_own_part(ctx: MatchContext, clue: Clue[str]) -> Match:
    return Match(f"The installed {clue.package} lacks {clue.name}, a part of itself", _REINSTALL_IT)


cause.fixed_signature(
    "No module named 'torch._C'",
    "Failed to load PyTorch C extensions",
    "found=None",
    "no RECORD file was found",
    "missing `RECORD` file",
    "duplicate template name",
    "Only a single TORCH_LIBRARY can be used",
    example="ModuleNotFoundError: No module named 'torch._C'",
    title="A package is half installed, or its files are those of two releases",
    remedy=Remedy("Install the environment afresh", [RunDoctor("fix")]),
)


cause.fixed_signature(
    "Ignoring invalid distribution",
    example="WARNING: Ignoring invalid distribution ~orch",
    title="An interrupted install left part of a package behind",
    remedy=Remedy("Reinstall that package", [RunDoctor("check")]),
    role=Role.WARNING,
)


def _incomplete(snapshot: Snapshot, files: MissingFiles) -> Iterator[Finding]:
    package = files.package
    required = package == "vllm" or package in NEEDED_AT_START
    if files.damaged:
        lines = tuple(map(cannot_load, files.damaged))
        yield _damaged(snapshot, package, Severity.error_if(required), lines)
        return
    if not files.count:
        return
    follows = {"vllm": (extension_missing.cause,)}.get(package, ())
    yield Finding(
        Severity.error_if(required and files.entry_point_missing),
        f"{package} has lost {files.count} of its files",
        tuple(
            f"{short_path(path)} is listed in its RECORD, and is gone" for path in files.examples
        ),
        reinstall(snapshot, package),
        follows=(cuda_runtime_missing.cause,) if package.startswith("nvidia-") else follows,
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
                Remedy("Set the leftover aside", [*map(move_aside, leftovers)]),
            )
        yield from _conflicting_metadata(
            snapshot, name, [d for d in all_copies if not d.is_leftover]
        )


def _conflicting_metadata(
    snapshot: Snapshot, name: str, copies: list[Distribution]
) -> Iterator[Finding]:
    unreadable = [d for d in copies if d.unreadable and not d.read_failed]
    # Debian ships one version's metadata twice, as dist-info and as egg-info.
    versions = sorted({d.version for d in copies})
    if not unreadable and len(versions) < 2:
        return
    requirement = requirement_of(snapshot, "vllm", name)
    keep = max(
        copies,
        key=lambda d: (
            not d.unreadable,
            bool(requirement and satisfies(d.version, requirement.specifier)),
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
    remedy = reinstall(snapshot, name, keep)
    # The extra metadata would confuse the installer.
    remedy = Remedy(remedy.summary, [*map(move_aside, aside), *remedy.actions])
    # transformers looks these versions up in the metadata as it is imported.
    looked_up = name in ENFORCED_AT_IMPORT["transformers"]
    severity = Severity.error_if(looked_up and keep.unreadable)
    yield Finding(severity, title, (*lines, f"In {keep.location}"), remedy)


def _damaged(
    snapshot: Snapshot, package: str, severity: Severity, lines: tuple[str, ...]
) -> Finding:
    title = f"{package} has a damaged or incomplete library"
    return Finding(severity, title, lines, reinstall(snapshot, package))


def _dead_interpreter(snapshot: Snapshot) -> Finding:
    target = snapshot.target.require()
    lines = [snapshot.interpreter.reason]
    if target.created_with:
        lines.append(f"The venv was made with Python {target.created_with}")
    if "PYTHONHOME" in snapshot.env.require():
        lines.append(f"PYTHONHOME is {snapshot.env.require()['PYTHONHOME']}")
        remedy = Remedy("Let Python find its own library", [UnsetInShell("PYTHONHOME")])
    else:
        remedy = Remedy("Put that Python back, or rebuild the venv on one that works", [Fix()])
    return Finding(Severity.ERROR, f"{target.python} does not start", tuple(lines), remedy)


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
            follows=(library_shadowing.cause, torch_abi_mismatch.cause),
        )


def _owner(fault: Fault) -> str:
    problem = fault.problem
    if isinstance(problem, Unreadable) and problem.package:
        return problem.package
    if isinstance(problem, MissingLibrary) and problem.wheel:
        return problem.wheel
    return fault.binary.package


def _torch_is_gone(snapshot: Snapshot) -> Iterator[Finding]:
    """Find a missing torch that vLLM's metadata does not ask for, as after a build from source."""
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


def _vllm_is_gone(snapshot: Snapshot) -> Iterator[Finding]:
    """Find an editable install whose checkout has moved, which no RECORD would show."""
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


@cause.inference(
    example="ModuleNotFoundError: No module named 'vllm.tasks'",
    example_frame="/src/vllm/vllm/entrypoints/llm.py:<module>",
    priority=Priority.MISSING_MODULE,
)
def _source_tree_lacks_a_module(ctx: MatchContext) -> Match | None:
    """What a build adds to a source tree starts with an underscore, or is FlashAttention."""
    module = ctx.find(r"No module named '(vllm(?:\.[a-z]\w*)+)'")
    if not module or "flash_attn" in module or importer_of(ctx) != "vllm":
        return None
    advice = "Check out one commit whole and install it again, or install a wheel of vLLM"
    return Match(f"vLLM's source tree imports {module}, and lacks it", Remedy(advice))
