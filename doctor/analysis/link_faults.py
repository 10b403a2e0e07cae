"""Give each problem that the loader model found exactly one cause, and a severity."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec import Struct

from doctor.analysis.cache import per_snapshot
from doctor.analysis.gpus import capabilities_in_use
from doctor.analysis.packages import (
    installed_if_known,
    requirement_of,
    satisfies,
    vllm_dependency_names,
)
from doctor.analysis.severity import Severity
from doctor.analysis.stack import has_source_trait
from doctor.data.libraries import (
    is_cuda_library,
    is_driver_library,
    is_optional_backend,
    is_torch_library,
    is_torch_symbol,
)
from doctor.data.source_traits import IMPORTS_TORCHAUDIO, NEEDS_TORCHCODEC
from doctor.data.usage import TORCHCODEC_WITHOUT_FFMPEG, USED_WHEN_PRESENT
from doctor.snapshot.fact import NotKnown
from doctor.snapshot.linkage import (
    Binary,
    MissingLibrary,
    MissingSymbol,
    MissingVersion,
    Unreadable,
)
from doctor.snapshot.model import Snapshot
from doctor.snapshot.packages import main_extensions

Problem = MissingLibrary | MissingVersion | MissingSymbol | Unreadable


FaultKind = Literal[
    "damaged",
    "torch-abi",
    "companion-abi",
    "python-abi",
    "cpu-torch",
    "no-driver",
    "old-driver",
    "no-cuda",
    "no-system-library",
    "stale-library",
    "old-glibc",
    "old-libstdcxx",
]


class Fault(Struct, frozen=True):
    """One thing that keeps a binary from loading. Each kind is reported by one cause."""

    kind: FaultKind
    severity: Severity
    binary: Binary
    problem: Problem

    @property
    def library(self) -> str:
        """The name of a missing library, or the path of one that lacks a symbol or a version."""
        problem = self.problem
        if isinstance(problem, MissingLibrary):
            return problem.name
        return problem.path if isinstance(problem, Unreadable) else problem.library or ""

    @property
    def evidence(self) -> str:
        problem = self.problem
        if isinstance(problem, Unreadable):
            return cannot_load(problem)
        needs = f"{short_path(problem.needed_by)} needs"
        if isinstance(problem, MissingLibrary):
            return f"{needs} {problem.name}, which the loader cannot find"
        wanted = problem.version if isinstance(problem, MissingVersion) else problem.demangled
        if problem.library:
            return f"{needs} {wanted}, which {short_path(problem.library)} lacks"
        return f"{needs} {wanted}, which no loaded library defines"


def cannot_load(file: Unreadable) -> str:
    return f"{short_path(file.path)} cannot be loaded: {file.reason}"


def short_path(path: str) -> str:
    """A path from `site-packages` on."""
    return re.sub(r".*/(?:site|dist)-packages/", "", path)


def file_name(path: str) -> str:
    return path.rpartition("/")[2]


def worst(faults: Iterable[Fault]) -> Severity:
    return min((fault.severity for fault in faults), key=lambda severity: severity.rank)


def evidence(faults: Iterable[Fault]) -> tuple[str, ...]:
    """One line for each distinct fault."""
    return tuple(dict.fromkeys(fault.evidence for fault in faults))


def grouped(faults: Iterable[Fault], key: Callable[[Fault], str]) -> dict[str, list[Fault]]:
    groups: dict[str, list[Fault]] = {}
    for fault in faults:
        groups.setdefault(key(fault), []).append(fault)
    return groups


def faults_of(snapshot: Snapshot, kind: FaultKind) -> list[Fault]:
    """The faults of one kind, the most severe first. Raises `NotKnown` if there are none only
    because torch itself does not load.
    """
    found = known_faults_of(snapshot, kind)
    if not found and not snapshot.linkage.require().torch_loads:
        raise NotKnown("torch does not load")
    return found


def known_faults_of(snapshot: Snapshot, kind: FaultKind) -> list[Fault]:
    """Like `faults_of`, but empty where that is not known. For a rule with other evidence too."""
    faults = _faults(snapshot) if snapshot.linkage.value else ()
    return [fault for fault in faults if fault.kind == kind]


def needs_torchcodec(snapshot: Snapshot) -> bool:
    """Whether vLLM stops unless one of torchcodec's builds for FFmpeg loads."""
    if not has_source_trait(snapshot, NEEDS_TORCHCODEC):
        return False
    codec = installed_if_known(snapshot).get("torchcodec")
    # conda's comes with FFmpeg, and may have no list of its files.
    is_a_wheel = codec and not codec.is_the_systems and codec.origin == "index"
    return bool(codec and is_a_wheel and satisfies(codec.version, f"<{TORCHCODEC_WITHOUT_FFMPEG}"))


def is_torchcodec_core(binary: Binary) -> bool:
    return file_name(binary.path).startswith("libtorchcodec_core")


@per_snapshot
def _faults(snapshot: Snapshot) -> list[Fault]:
    # What `--deep` saw load, loads: start-up code can help it in ways that the model cannot see.
    seen = {trial.subject for trial in snapshot.trials.value or () if trial.outcome == "passed"}
    faults = [
        fault
        for binary in snapshot.linkage.require().binaries
        if not binary.loads and ("torch" if binary.role == "torch" else binary.path) not in seen
        for fault in _faults_in(binary, snapshot)
    ]
    return sorted(faults, key=lambda fault: fault.severity.rank)


def _faults_in(binary: Binary, snapshot: Snapshot) -> Iterator[Fault]:
    companion = binary.role == "companion"
    if companion and any(is_optional_backend(m.name) for m in binary.missing_libraries):
        return
    severity = _severity(binary, snapshot)
    torch = snapshot.torch.value
    cpu_torch = torch is not None and torch.accelerator == "cpu"
    wants_cuda = any("cuda" in name for name in binary.needs)
    against_torch: FaultKind = "cpu-torch" if cpu_torch and wants_cuda else "torch-abi"
    if binary.role != "vllm":
        against_torch = "companion-abi" if companion else "damaged"

    for damaged in binary.unreadable:
        kind = "damaged" if damaged.package else _foreign_damage(damaged.path)
        yield Fault(kind, severity, binary, damaged)
    for library in binary.missing_libraries:
        if is_driver_library(library.name):
            yield Fault("no-driver", severity, binary, library)
        elif library.wheel and not is_cuda_library(library.name):
            yield Fault("damaged", severity, binary, library)
        elif is_torch_library(library.name) or (cpu_torch and is_cuda_library(library.name)):
            yield Fault(against_torch, severity, binary, library)
        elif is_cuda_library(library.name):
            yield Fault("no-cuda", severity, binary, library)
        else:
            # A companion's Python code may load it first, from a place we cannot know.
            certain = not companion or severity is Severity.ERROR
            level = severity if certain else Severity.INFO
            yield Fault("no-system-library", level, binary, library)
    for version in binary.missing_versions:
        yield Fault(_outdated_kind(version.library, version.version), severity, binary, version)
    for symbol in binary.missing_symbols:
        if symbol.library:
            yield Fault(_outdated_kind(symbol.library, symbol.version), severity, binary, symbol)
        elif is_torch_symbol(symbol.demangled):
            yield Fault(against_torch, severity, binary, symbol)
        elif not companion:
            from_python = symbol.name.lstrip("_").startswith("Py")
            yield Fault("python-abi" if from_python else "damaged", severity, binary, symbol)


def _foreign_damage(path: str) -> FaultKind:
    name = file_name(path)
    if is_driver_library(name):
        return "no-driver"
    ours = is_cuda_library(name) or is_torch_library(name)
    return "stale-library" if ours else "no-system-library"


def _outdated_kind(library: str, version: str | None) -> FaultKind:
    if version and version.startswith("GLIBC_"):
        return "old-glibc"
    if version and version.startswith(("GLIBCXX_", "CXXABI_", "GCC_")):
        return "old-libstdcxx"
    return "old-driver" if is_driver_library(file_name(library)) else "stale-library"


def _severity(binary: Binary, snapshot: Snapshot) -> Severity:
    """Only what is needed at start, or used on these GPUs, can be an error."""
    module = file_name(binary.path).partition(".")[0]
    vllm = snapshot.vllm.value
    majors = {major for major, _ in capabilities_in_use(snapshot)}
    if binary.role == "torch":
        return Severity.ERROR
    if binary.role == "vllm":
        required = main_extensions(vllm)
        at_top = vllm is None or binary.path.rpartition("/")[0] == vllm.path
        # The default attention on 8.x and 12.x; 9.0 and 10.x have others.
        attention = module == "_vllm_fa2_C" and majors & {8, 12}
        return Severity.error_if((module in required and at_top) or attention)
    if binary.package == "torchvision" and module.startswith("_C"):
        # transformers imports it whenever it is installed.
        return Severity.error_if(vllm)
    if binary.package == "torchaudio" and module in ("libtorchaudio", "_torchaudio"):
        return Severity.error_if(vllm and vllm.traits.get(IMPORTS_TORCHAUDIO))
    if is_torchcodec_core(binary) and needs_torchcodec(snapshot):
        cores = filter(is_torchcodec_core, snapshot.linkage.require().binaries)
        return Severity.error_if(not any(core.loads for core in cores))
    if (
        binary.package == "xformers"
        and module == "_C"
        and requirement_of(snapshot, "vllm", "xformers")
    ):
        # The attention of Volta and Turing (`get_attn_backend_cls` in 0.8.5's platforms/cuda.py).
        return Severity.error_if(7 in majors)
    matters = binary.package in USED_WHEN_PRESENT or binary.package in vllm_dependency_names(
        snapshot
    )
    return Severity.WARNING if matters else Severity.INFO


def newest_missing_version(faults: list[Fault]) -> str:
    """The newest of the symbol versions, such as `GLIBC_2.32`, that these faults miss."""
    problems = (fault.problem for fault in faults)
    versions = [p.version or "" for p in problems if isinstance(p, MissingVersion | MissingSymbol)]
    return max(versions, key=lambda version: [int(n) for n in re.findall(r"\d+", version)])


def better_copy(faults: list[Fault]) -> str | None:
    """A copy that has the newest of the missing versions, and so the others too."""
    missing = [fault.problem for fault in faults if isinstance(fault.problem, MissingVersion)]
    newest = newest_missing_version(faults) if missing else None
    return next((m.better_copy for m in missing if m.version == newest), None)
